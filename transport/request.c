#include "transport/request.h"

#include <ctype.h>
#include <string.h>

#define NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

static const char *const *const names_by_kind[] = {
    [REQUEST_OTHER] = NAMES(NULL),
    [REQUEST_START] = NAMES("vAttach*", "vRun"),
    [REQUEST_UNCOUNTABLE] = NAMES("QEnableCompression", "QNonStop", "R", "k", "vRspd*"),
    [REQUEST_RESUME] = NAMES("vCont;", "c", "C", "s", "S"),
    [REQUEST_SETTING] = NAMES("!", "QListThreadsInStopReply", "QThreadSuffixSupported", "qSupported"),
    [REQUEST_WRITE] = NAMES("G", "M", "P", "X", "QTBuffer", "QTDP", "QTDPsrc", "QTDV", "QTDisable", "QTDisconnected",
                            "QTEnable", "QTFrame", "QTNotes", "QTStart", "QTStop", "QTinit", "QTro"),
    [REQUEST_READ] = NAMES("m", "x"),
    [REQUEST_QUERY] =
        NAMES("T", "jThreadExtendedInfo", "qAttached", "qExecAndArgs", "qHostInfo", "qRegisterInfo*", "qsThreadInfo",
              "qOffsets", "qProcessInfo", "qShlibInfoAddr", "qStructuredDataPlugins", "qSymbol::", "qTStatus",
              "qTMinFTPILen", "qTP", "qTfP", "qTfV", "qTsV", "qThreadExtraInfo", "qVAttachOrWaitSupported",
              "qXfer:auxv:read", "qXfer:exec-file:read", "qXfer:features:read", "qXfer:libraries-svr4:read",
              "qXfer:libraries:read", "vCont?", "jGetLoadedDynamicLibrariesInfos"),
    [REQUEST_THREAD_QUERY] = NAMES("g", "p", "qC"),
    [REQUEST_LISTING] = NAMES("?", "jThreadsInfo", "qXfer:threads:read", "qfThreadInfo"),
    [REQUEST_HARMLESS] = NAMES("Hc", "QEnableErrorStrings", "QNonStop:0", "QThreadEvents", "QPassSignals",
                               "QProgramSignals", "Z", "z", "jGetDyldProcessState", "jGetSharedCacheInfo", "qCRC",
                               "qGDBServerVersion", "qGetTLSAddr", "qMemoryRegionInfo", "qModuleInfo", "qSearch:memory",
                               "qThreadStopInfo*", "qWatchpointSupportInfo", "qTBuffer", "qTV", "qTsP",
                               "qXfer:traceframe-info:read", "qXfer:siginfo:read", "vFile:readlink", "vFile:setfs"),
    [REQUEST_REGION] = NAMES("qMemoryRegionInfo:"),
    [REQUEST_SELECT] = NAMES("Hg"),
    [REQUEST_INSERT] = NAMES("Z0,"),
    [REQUEST_REMOVE] = NAMES("z0,"),
    [REQUEST_FILE_READ] = NAMES("vFile:pread:"),
    [REQUEST_FILE_STATUS] = NAMES("vFile:fstat:"),
    [REQUEST_FILE_OPEN] = NAMES("vFile:open:"),
    [REQUEST_FILE_CLOSE] = NAMES("vFile:close:"),
};

bool name_matches_better(struct name_match *match, const char *name)
{
    if (cursor_peek(&match->packet) != name[0])
        return false;
    size_t len = strcspn(name, "*"), left = cursor_left(&match->packet);
    if (len <= match->len || len > left || memcmp(match->packet.at, name, len) != 0)
        return false;
    if (len < left && !name[len] && strchr("qQvj", name[0]) && isalpha(name[len - 1]) && isalpha(match->packet.at[len]))
        return false;
    match->len = len;
    return true;
}

static bool steps(struct cursor packet)
{
    if (!cursor_accept_text(&packet, "vCont;"))
        return cursor_peek(&packet) == 's';
    return cursor_peek(&packet) == 's' || cursor_peek(&packet) == 'r';
}

/* False for a form that is best left to the server. */
static bool parse_fields(struct request *request, struct cursor fields)
{
    if (request->kind == REQUEST_FILE_READ) {
        request->fd = cursor_hex(&fields);
        cursor_expect(&fields, ',');
        request->length = cursor_hex(&fields);
        cursor_expect(&fields, ',');
        request->address = cursor_hex(&fields);
    } else {
        request->address = cursor_hex(&fields);
        cursor_expect(&fields, ',');
        request->length = cursor_hex(&fields);
    }
    request->has_arguments = cursor_left(&fields);
    if (request->kind == REQUEST_INSERT)
        return cursor_ok(&fields);
    /* Far enough from the top that no sum of an address and a length wraps. */
    bool modest = request->address < UINT64_MAX - UINT32_MAX && request->length <= INT32_MAX;
    return cursor_ok(&fields) && !request->has_arguments && request->length && modest;
}

static void parse_piece(struct request *request)
{
    struct cursor object = request->packet, fields = object;
    if (!cursor_accept_text(&fields, "qXfer:"))
        return;
    while (object.end[-1] != ':')
        object.end--;
    fields.at = object.end;
    if (parse_fields(request, fields))
        request->object = object;
    else
        request->kind = REQUEST_HARMLESS;
}

static const char *sure_reply_to(struct cursor packet)
{
    static const char *const plain[] = {"Hc-1",
                                        "Hg0",
                                        "Hgp0.0",
                                        "QEnableErrorStrings",
                                        "QListThreadsInStopReply",
                                        "QNonStop:0",
                                        "QThreadEvents:0",
                                        "QThreadEvents:1",
                                        "QThreadSuffixSupported"};
    for (size_t i = 0; i < COUNT(plain); i++) {
        if (cursor_is(&packet, plain[i]))
            return "OK";
    }
    if (cursor_accept_text(&packet, "vFile:setfs:"))
        return cursor_hex(&packet) <= INT32_MAX && cursor_finish(&packet, NULL) ? "F0" : NULL;
    if (!cursor_accept_text(&packet, "QPassSignals:") && !cursor_accept_text(&packet, "QProgramSignals:"))
        return NULL;
    while (cursor_left(&packet)) {
        if (cursor_hex(&packet) > UINT8_MAX)
            return NULL;
        cursor_expect(&packet, ';');
    }
    return cursor_finish(&packet, NULL) ? "OK" : NULL;
}

struct request request_parse(struct cursor packet)
{
    struct request request = {.packet = packet};
    struct name_match match = {.packet = packet};
    for (enum request_kind kind = 0; kind < COUNT(names_by_kind); kind++) {
        for (const char *const *name = names_by_kind[kind]; *name; name++)
            request.kind = name_matches_better(&match, *name) ? kind : request.kind;
    }
    struct cursor fields = packet;
    cursor_take(&fields, match.len);
    switch (request.kind) {
    case REQUEST_RESUME:
        request.is_step = steps(packet);
        break;
    case REQUEST_SETTING:
    case REQUEST_HARMLESS:
        request.sure_reply = sure_reply_to(packet);
        break;
    case REQUEST_SELECT:
        /* "Any thread" is the one that is selected already. */
        if ((request.sure_reply = sure_reply_to(packet)))
            request.kind = REQUEST_HARMLESS;
        break;
    case REQUEST_QUERY:
    case REQUEST_LISTING:
        request.goes_on_with_list = cursor_is(&packet, "qTsV");
        parse_piece(&request);
        request.is_noted = request.kind == REQUEST_LISTING || cursor_is(&request.object, "qXfer:libraries:read::");
        break;
    case REQUEST_FILE_OPEN:
        /* gdb's way to learn whether there are file packets at all: it opens "just probing". */
        if (cursor_is(&fields, "6a7573742070726f62696e67,0,1c0"))
            request.sure_reply = "F-1,2";
        cursor_field(&fields, ',');
        request.only_reads = cursor_hex(&fields) % 0x10000 == 0 && cursor_ok(&fields);
        break;
    case REQUEST_FILE_STATUS:
    case REQUEST_FILE_CLOSE:
        request.fd = cursor_hex(&fields);
        if (!cursor_finish(&fields, NULL))
            request.kind = REQUEST_HARMLESS;
        break;
    case REQUEST_REGION:
        request.address = cursor_hex(&fields);
        if (!cursor_finish(&fields, NULL))
            request.kind = REQUEST_HARMLESS;
        break;
    case REQUEST_READ:
    case REQUEST_FILE_READ:
        /* lldb probes with an empty read. */
        if (!parse_fields(&request, fields))
            request.kind = cursor_is(&packet, "x0,0") ? REQUEST_QUERY : REQUEST_HARMLESS;
        break;
    case REQUEST_INSERT:
    case REQUEST_REMOVE:
        if (!parse_fields(&request, fields))
            request.kind = REQUEST_OTHER;
        break;
    default:
        break;
    }
    return request;
}

bool request_is_query(const struct request *request)
{
    return request->kind == REQUEST_QUERY || request->kind == REQUEST_THREAD_QUERY || request->kind == REQUEST_LISTING;
}

bool request_is_immediate(const struct request *request)
{
    return request->kind > REQUEST_RESUME;
}

bool reply_is_output(struct cursor reply)
{
    return cursor_accept(&reply, 'O') && hex_digit_value(cursor_peek(&reply)) >= 0;
}

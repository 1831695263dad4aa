#include "transport/link/request.h"

#include <string.h>

/* The first prefix that matches decides. One that ends in a newline must be the whole packet. */
static const struct {
    const char *prefix;
    enum request_kind kind;
} kinds[] = {
    {"m", REQUEST_READ},
    {"x0,0\n", REQUEST_QUERY},
    {"x", REQUEST_READ},
    {"qMemoryRegionInfo:", REQUEST_REGION},
    {"Hg", REQUEST_SELECT},
    {"Z0,", REQUEST_INSERT},
    {"z0,", REQUEST_REMOVE},
    {"vCont;", REQUEST_RESUME},
    {"c", REQUEST_RESUME},
    {"C", REQUEST_RESUME},
    {"s", REQUEST_RESUME},
    {"S", REQUEST_RESUME},

    {"g", REQUEST_THREAD_QUERY},
    {"p", REQUEST_THREAD_QUERY},
    {"qC\n", REQUEST_THREAD_QUERY},
    {"T", REQUEST_QUERY},
    {"vCont?\n", REQUEST_QUERY},
    {"qAttached", REQUEST_QUERY},
    {"qHostInfo\n", REQUEST_QUERY},
    {"qOffsets\n", REQUEST_QUERY},
    {"qProcessInfo\n", REQUEST_QUERY},
    {"qShlibInfoAddr\n", REQUEST_QUERY},
    {"qStructuredDataPlugins\n", REQUEST_QUERY},
    {"qSymbol::\n", REQUEST_QUERY},
    {"qTStatus\n", REQUEST_QUERY},
    {"qThreadExtraInfo,", REQUEST_QUERY},
    {"qVAttachOrWaitSupported\n", REQUEST_QUERY},
    {"qXfer:auxv:read::0,", REQUEST_QUERY},
    {"qXfer:exec-file:read:", REQUEST_QUERY},
    {"qXfer:features:read:", REQUEST_QUERY},
    {"qXfer:libraries-svr4:read:", REQUEST_QUERY},
    {"qXfer:threads:read::0,", REQUEST_QUERY},
    {"jThreadExtendedInfo:", REQUEST_QUERY},
    {"jGetLoadedDynamicLibrariesInfos:\n", REQUEST_QUERY},

    {"Hc", REQUEST_HARMLESS},
    {"Z", REQUEST_HARMLESS},
    {"z", REQUEST_HARMLESS},
    {"QPassSignals:", REQUEST_HARMLESS},
    {"QProgramSignals:", REQUEST_HARMLESS},
    {"jGetDyldProcessState", REQUEST_HARMLESS},
    {"jGetLoadedDynamicLibrariesInfos:", REQUEST_HARMLESS},
    {"jGetSharedCacheInfo:", REQUEST_HARMLESS},
    {"jThreadsInfo\n", REQUEST_HARMLESS},
    {"qCRC:", REQUEST_HARMLESS},
    {"qGDBServerVersion\n", REQUEST_HARMLESS},
    {"qGetTLSAddr:", REQUEST_HARMLESS},
    {"qMemoryRegionInfo", REQUEST_HARMLESS},
    {"qModuleInfo:", REQUEST_HARMLESS},
    {"qRegisterInfo", REQUEST_HARMLESS},
    {"qSearch:memory:", REQUEST_HARMLESS},
    {"qThreadStopInfo", REQUEST_HARMLESS},
    {"qWatchpointSupportInfo", REQUEST_HARMLESS},
    {"qXfer:auxv:read:", REQUEST_HARMLESS},
    {"qXfer:libraries:read:", REQUEST_HARMLESS},
    {"qXfer:siginfo:read:", REQUEST_HARMLESS},
    {"qXfer:threads:read:", REQUEST_HARMLESS},
    {"qfThreadInfo\n", REQUEST_HARMLESS},
    {"qsThreadInfo\n", REQUEST_HARMLESS},
    {"vFile:fstat:", REQUEST_HARMLESS},
    {"vFile:readlink:", REQUEST_HARMLESS},
    {"vFile:setfs:", REQUEST_HARMLESS},

    {"vFile:pread:", REQUEST_FILE_READ},
    {"vFile:open:", REQUEST_FILE_CHANGE},
    {"vFile:close:", REQUEST_FILE_CHANGE},

    {"G", REQUEST_WRITE},
    {"M", REQUEST_WRITE},
    {"P", REQUEST_WRITE},
    {"X", REQUEST_WRITE},

    {"!\n", REQUEST_SETTING},
    {"QEnableErrorStrings\n", REQUEST_SETTING},
    {"QListThreadsInStopReply\n", REQUEST_SETTING},
    {"QThreadSuffixSupported\n", REQUEST_SETTING},
    {"qSupported", REQUEST_SETTING},

    {"QEnableCompression", REQUEST_UNCOUNTABLE},
    {"QNonStop:0\n", REQUEST_SETTING},
    {"QNonStop", REQUEST_UNCOUNTABLE},
    {"R", REQUEST_UNCOUNTABLE},
    {"k", REQUEST_UNCOUNTABLE},
    {"vRspd", REQUEST_UNCOUNTABLE},
};

static bool accept_prefix(struct cursor *packet, const char *prefix)
{
    size_t len = strcspn(prefix, "\n");
    if (cursor_left(packet) < len || memcmp(packet->at, prefix, len) != 0 || (prefix[len] && cursor_left(packet) > len))
        return false;
    cursor_take(packet, len);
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

static bool cannot_fail(struct cursor packet)
{
    static const char *const plain[] = {"Hc-1", "QEnableErrorStrings", "QListThreadsInStopReply",
                                        "QThreadSuffixSupported"};
    for (size_t i = 0; i < COUNT(plain); i++) {
        if (cursor_is(&packet, plain[i]))
            return true;
    }
    if (!cursor_accept_text(&packet, "QPassSignals:") && !cursor_accept_text(&packet, "QProgramSignals:"))
        return false;
    while (cursor_left(&packet)) {
        if (cursor_hex(&packet) > UINT8_MAX)
            return false;
        cursor_expect(&packet, ';');
    }
    return cursor_finish(&packet, NULL);
}

struct request request_parse(struct cursor packet)
{
    struct request request = {.packet = packet};
    struct cursor fields = packet;
    for (size_t i = 0; i < COUNT(kinds) && request.kind == REQUEST_OTHER; i++) {
        if (cursor_peek(&fields) == kinds[i].prefix[0] && accept_prefix(&fields, kinds[i].prefix))
            request.kind = kinds[i].kind;
    }
    switch (request.kind) {
    case REQUEST_RESUME:
        request.is_step = steps(packet);
        break;
    case REQUEST_SETTING:
    case REQUEST_HARMLESS:
        request.cannot_fail = cannot_fail(packet);
        break;
    case REQUEST_REGION:
        request.address = cursor_hex(&fields);
        if (!cursor_finish(&fields, NULL))
            request.kind = REQUEST_HARMLESS;
        break;
    case REQUEST_READ:
    case REQUEST_FILE_READ:
        if (!parse_fields(&request, fields))
            request.kind = REQUEST_HARMLESS;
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

bool request_is_immediate(const struct request *request)
{
    return request->kind != REQUEST_OTHER && request->kind != REQUEST_UNCOUNTABLE && request->kind != REQUEST_RESUME;
}

bool reply_is_output(struct cursor reply)
{
    return cursor_accept(&reply, 'O') && hex_digit_value(cursor_peek(&reply)) >= 0;
}

#include "transport/link/run.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/log.h"
#include "base/vec.h"

struct run {
    uv_work_t work;
    struct run_request request;
    struct upload upload;
    struct buf arguments;
    bool ok, is_abandoned;
    struct error err;
};

static VEC(struct run *) runs;

static void work(uv_work_t *handle)
{
    struct run *run = handle->data;
    run->ok = upload_program(&run->upload, &run->err);
}

static void finish(uv_work_t *handle, int status UNUSED)
{
    struct run *run = handle->data;
    struct buf packet = {0};
    VEC_REMOVE_ITEM(&runs, run);
    if (run->upload.is_cancelled)
        run->ok = fail(&run->err, ERROR_BUSY, "the copy to the device was interrupted");
    buf_put_text(&packet, run->ok ? RUN_PACKET : "E01");
    if (run->ok) {
        buf_put_hex(&packet, run->upload.device_path.data, run->upload.device_path.len);
        buf_put(&packet, run->arguments.data, run->arguments.len);
    } else if (run->request.needs_mark) {
        log_notice("%s", run->err.text); /* gdb has no way to show it */
    } else {
        buf_put_byte(&packet, ';');
        buf_put_hex_text(&packet, run->err.text);
    }
    if (!run->is_abandoned)
        run->request.on_done(run->request.context, cursor_over(packet.data, packet.len), !run->ok);
    buf_free(&packet);
    buf_free(&run->arguments);
    buf_free(&run->upload.device_path);
    free(run->upload.path);
    free(run);
}

static bool is_in_app(const char *path)
{
    static const char suffix[] = ".app/";
    const char *name = path_basename(path);
    return (size_t)(name - path) > strlen(suffix) && starts_with(name - strlen(suffix), suffix);
}

struct run *run_start(uv_loop_t *loop, const struct run_request *request, struct cursor packet)
{
    char *named = cursor_hex_string(&packet);
    struct stat status;
    struct run *run = NULL;
    bool is_hosts =
        request->needs_mark ? starts_with(named, RUN_HOST_MARK) : stat(named, &status) == 0 && S_ISREG(status.st_mode);
    if (is_hosts && !(request->has_apps && is_in_app(named))) {
        run = xcalloc(1, sizeof *run);
        run->request = *request;
        run->upload.route = *request->route;
        run->upload.hello = *request->hello;
        run->upload.path = xstrdup(named + (request->needs_mark ? strlen(RUN_HOST_MARK) : 0));
        buf_put(&run->arguments, packet.at, cursor_left(&packet));
        run->work.data = run;
        VEC_PUSH(&runs, run);
        uv_queue_work(loop, &run->work, work, finish);
    }
    free(named);
    return run;
}

void run_cancel(struct run *run)
{
    run->upload.is_cancelled = run->is_abandoned = true;
}

void run_interrupt_all(void)
{
    VEC_EACH (run, &runs) {
        if (!atomic_exchange(&(*run)->upload.is_cancelled, true))
            log_notice("stopping the copy of %s", path_basename((*run)->upload.path));
    }
}

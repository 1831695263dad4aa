#include "transport/link/device.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/text.h"
#include "transport/sockets.h"

#define START_RSPD "start rspd there (rspd localhost:%u), or check the port"

#ifdef WITHOUT_USBMUXD

static bool lacks_usbmux(struct error *err)
{
    return fail(err, ERROR_UNSUPPORTED,
                "this rspd-link was built without libusbmuxd: install it (apt install libusbmuxd-dev, or brew install "
                "libusbmuxd) and build again, or use --tcp");
}

bool device_print_list(struct error *err)
{
    return lacks_usbmux(err);
}

bool device_check(struct route *route UNUSED, struct error *err)
{
    return lacks_usbmux(err);
}

static int connect_usbmux(struct route *route UNUSED, struct error *err)
{
    lacks_usbmux(err);
    return -1;
}

#else

#include <usbmuxd.h>

struct devices {
    usbmuxd_device_info_t *items;
    int count;
};

static bool list_devices(struct devices *devices, struct error *err)
{
    *devices = (struct devices){0};
    devices->count = usbmuxd_get_device_list(&devices->items);
    if (devices->count == 0 || (devices->count > 0 && devices->items))
        return true;
    /* Against its documentation, the library returns the daemon's positive result code when that refuses. */
    if (devices->count > 0)
        return fail(err, ERROR_DENIED,
                    "usbmuxd refused to list its devices (result %d): restart usbmuxd, or use --tcp HOST",
                    devices->count);
    const char *address = getenv("USBMUXD_SOCKET_ADDRESS");
    return fail(err, ERROR_BUSY,
                "cannot reach usbmuxd at %s%s: install and start usbmuxd (on Linux it runs only while a device is "
                "plugged in), or use --tcp HOST",
                address ? address : "/var/run/usbmuxd", address ? " (from USBMUXD_SOCKET_ADDRESS)" : "");
}

/* Apple's tools print one UDID in either case, and with or without its dash. */
static bool same_udid(const char *a, const char *b)
{
    for (;; a++, b++) {
        a += strspn(a, "-");
        b += strspn(b, "-");
        if (tolower((unsigned char)*a) != tolower((unsigned char)*b))
            return false;
        if (!*a)
            return true;
    }
}

/* A device that is also on Wi-Fi is listed twice. Its cable is preferred. */
static const usbmuxd_device_info_t *find_device(const struct devices *devices, const char *udid)
{
    const usbmuxd_device_info_t *found = NULL;
    for (int i = 0; i < devices->count; i++) {
        if (same_udid(devices->items[i].udid, udid) && (!found || found->conn_type != CONNECTION_TYPE_USB))
            found = &devices->items[i];
    }
    return found;
}

/* Returns how many there are, and leaves one of them in *last. */
static int put_udids(const struct devices *devices, bool only_cabled, struct buf *out,
                     const usbmuxd_device_info_t **last)
{
    int count = 0;
    out->len = 0;
    for (const usbmuxd_device_info_t *device = devices->items; device < devices->items + devices->count; device++) {
        if (find_device(devices, device->udid) == device &&
            (!only_cabled || device->conn_type == CONNECTION_TYPE_USB)) {
            buf_put_text(out, count++ ? ", " : "");
            text_put_terminal(out, device->udid);
            *last = device;
        }
    }
    return count;
}

/* Any paired device in the house may be on Wi-Fi, so those count only if they are named or none is on a cable. */
static const usbmuxd_device_info_t *choose(const struct devices *devices, const char *udid, struct error *err)
{
    struct buf udids = {0};
    const usbmuxd_device_info_t *found = NULL;
    int count = *udid ? 0 : put_udids(devices, true, &udids, &found);
    if (!count)
        count = put_udids(devices, false, &udids, &found);
    if (*udid || count > 1)
        found = *udid ? find_device(devices, udid) : NULL;
    if (*udid && !found)
        error_set(err, ERROR_BUSY, "no device with the UDID %s is attached (attached: %s): plug in its cable", udid,
                  count ? buf_text(&udids) : "none");
    else if (!count)
        error_set(err, ERROR_BUSY, "no device is attached: plug in its cable, unlock it and trust this computer");
    else if (!found)
        error_set(err, ERROR_MALFORMED, "several devices are attached; choose one with --udid: %s", buf_text(&udids));
    buf_free(&udids);
    return found;
}

static bool locate(struct route *route, usbmuxd_device_info_t *device, struct error *err)
{
    struct devices devices;
    if (!list_devices(&devices, err))
        return false;
    const usbmuxd_device_info_t *found = choose(&devices, route->udid, err);
    if (found) {
        *device = *found;
        copy_text(route->udid, sizeof route->udid, device->udid);
    }
    usbmuxd_device_list_free(&devices.items);
    return found;
}

bool device_check(struct route *route, struct error *err)
{
    usbmuxd_device_info_t device;
    return locate(route, &device, err);
}

bool device_print_list(struct error *err)
{
    struct devices devices;
    if (!list_devices(&devices, err))
        return false;
    struct buf lines = {0};
    for (int i = 0; i < devices.count; i++) {
        text_put_terminal(&lines, devices.items[i].udid);
        buf_put_text(&lines, devices.items[i].conn_type == CONNECTION_TYPE_USB ? "\tUSB\n" : "\tnetwork\n");
    }
    fputs(buf_text(&lines), stdout);
    if (!devices.count)
        fputs("rspd-link: no device is attached: plug in its cable, unlock it and trust this computer\n", stderr);
    buf_free(&lines);
    usbmuxd_device_list_free(&devices.items);
    return true;
}

static int connect_usbmux(struct route *route, struct error *err)
{
    usbmuxd_device_info_t device;
    if (!locate(route, &device, err))
        return -1;
    if (device.conn_type != CONNECTION_TYPE_USB && !route->is_on_wifi)
        log_notice("the device %s is on no cable, so it is reached over Wi-Fi, which is slower", route->udid);
    route->is_on_wifi = device.conn_type != CONNECTION_TYPE_USB;
    int fd = usbmuxd_connect(device.handle, route->port);
    /* libusbmuxd 2.0 fails in the same way for a closed port and for a device that has just gone. */
    if (fd < 0 && locate(route, &device, err))
        error_set(err, ERROR_NOT_FOUND, "nothing is listening on port %u of the device %s: " START_RSPD, route->port,
                  route->udid, route->port);
    return fd < 0 ? -1 : fd;
}

#endif

int device_connect(struct route *route, struct error *err)
{
    if (!route->tcp_host)
        return connect_usbmux(route, err);
    int fd = socket_connect_tcp(route->tcp_host, route->port, err);
    if (fd < 0 && err->kind == ERROR_NOT_FOUND)
        error_set(err, ERROR_NOT_FOUND, "%s: " START_RSPD, err->text, route->port);
    return fd;
}

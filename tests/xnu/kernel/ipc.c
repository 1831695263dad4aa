/* Ports and rights, after osfmk/ipc/ipc_right.c, ipc_port.c and mach_port.c. */
#include "proc.h"

enum {
    FIRST_INDEX = 2,
    GENERATIONS = 64,
    MAX_REFERENCES = 0xffff
};

mach_port_t mach_task_self_ = FIRST_INDEX << 8 | 3;

static struct port *newest_port;
static struct right *rights;
static size_t right_count;
static uint64_t sequence;

static mach_port_name_t name_of(const struct right *right)
{
    return (mach_port_name_t)(right - rights + FIRST_INDEX) << 8 | right->generation << 2 | 3;
}

struct right *right_find(mach_port_name_t name)
{
    size_t index = (size_t)(name >> 8) - FIRST_INDEX;
    return index < right_count && rights[index].type && name_of(&rights[index]) == name ? &rights[index] : NULL;
}

static void count_rights(int change)
{
    statistics.rights += (uint64_t)change;
    statistics.peak_rights = MAX(statistics.peak_rights, statistics.rights);
}

/* The entry last freed comes back first, under its next generation: ipc_entry_claim. */
static struct right *right_create(mach_port_type_t type, struct port *port)
{
    struct right *right = NULL;
    for (size_t i = 0; i < right_count; i++)
        if (!rights[i].type && (!right || rights[i].freed > right->freed))
            right = &rights[i];
    unsigned generation = right ? (right->generation + 1) % GENERATIONS : 0;
    if (!right) {
        rights = reallocate(rights, ++right_count * sizeof *rights);
        right = &rights[right_count - 1];
    }
    *right = (struct right){.type = type, .port = port, .generation = generation};
    return right;
}

static void right_drop(struct right *right, mach_port_type_t type)
{
    right->type &= ~type;
    if (right->type)
        return;
    if (right->port->name == name_of(right))
        right->port->name = MACH_PORT_NULL;
    right->freed = ++sequence;
}

void ipc_boot(void)
{
    right_give_send(port_create(PORT_SELF, NULL));
    statistics.rights = statistics.peak_rights = 0;
}

struct port *port_create(enum port_kind kind, void *object)
{
    struct port *port = allocate(sizeof *port);
    *port = (struct port){.older = newest_port, .kind = kind, .object = object};
    return newest_port = port;
}

void port_enqueue(struct port *port, struct message *message)
{
    struct message **last = &port->queue;
    while (*last)
        last = &(*last)->next;
    *last = message;
    message->sequence = ++sequence;
    port->arrivals++;
    if (port->set)
        port->set->arrivals++;
}

struct port *port_with_message(struct port *port)
{
    if (port->kind != PORT_SET)
        return port->queue ? port : NULL;
    struct port *oldest = NULL;
    for (size_t i = 0; i < right_count; i++) {
        struct port *member = rights[i].port;
        if (rights[i].type & MACH_PORT_TYPE_RECEIVE && member->set == port && member->queue &&
            (!oldest || member->queue->sequence < oldest->queue->sequence))
            oldest = member;
    }
    return oldest;
}

/* ipc_kmsg_destroy: the waiting thread gets a send-once notification, which MIG takes for a dead server. */
void message_destroy(struct message *message)
{
    if (message->reply && !message->reply->dead)
        exception_answer(message->reply->object, MIG_SERVER_DIED);
    free(message);
}

/* ipc_notify_dead_name: the notification carries one more reference. */
static void notify_dead_name(struct right *right)
{
    struct {
        mach_msg_header_t header;
        NDR_record_t ndr;
        mach_port_name_t name;
    } body = {{.msgh_id = MACH_NOTIFY_DEAD_NAME}, NDR_record, name_of(right)};
    struct message *message = allocate(sizeof *message + sizeof body);
    message->size = sizeof body;
    memcpy(message->bytes, &body, sizeof body);
    port_enqueue(right->notify, message);
    right->references++;
    count_rights(1);
}

/* ipc_port_destroy, and ipc_right_check for each right to it. */
void port_destroy(struct port *port)
{
    if (!port)
        return;
    port->dead = true;
    port->object = NULL;
    port->set = NULL;
    while (port->queue) {
        struct message *message = port->queue;
        port->queue = message->next;
        message_destroy(message);
    }
    for (struct right *right = rights; right < rights + right_count; right++) {
        if (right->type && right->port->set == port)
            right->port->set = NULL;
        if (right->port != port || !(right->type & (MACH_PORT_TYPE_SEND | MACH_PORT_TYPE_SEND_ONCE)))
            continue;
        right->type = MACH_PORT_TYPE_DEAD_NAME;
        if (right->notify && !right->notify->dead)
            notify_dead_name(right);
    }
}

struct port *right_send_port(mach_port_name_t name)
{
    const struct right *right = right_find(name);
    return right && right->type & MACH_PORT_TYPE_SEND ? right->port : NULL;
}

/* ipc_right_copyout: one name for each port, whose references add up. */
mach_port_name_t right_give_send(struct port *port)
{
    if (!port)
        return MACH_PORT_NULL;
    if (port->dead)
        return MACH_PORT_DEAD;
    struct right *right = port->name ? right_find(port->name) : right_create(0, port);
    right->type |= MACH_PORT_TYPE_SEND;
    if (right->references < MAX_REFERENCES) {
        right->references++;
        count_rights(1);
    }
    return port->name = name_of(right);
}

mach_port_name_t right_give_send_once(struct port *port)
{
    if (port->dead)
        return MACH_PORT_DEAD;
    struct right *right = right_create(MACH_PORT_TYPE_SEND_ONCE, port);
    right->references = 1;
    count_rights(1);
    return name_of(right);
}

void right_consume(struct right *right)
{
    count_rights(-1);
    if (!--right->references)
        right_drop(right, MACH_PORT_TYPE_SEND | MACH_PORT_TYPE_SEND_ONCE | MACH_PORT_TYPE_DEAD_NAME);
}

static void release(struct right *right)
{
    if (right->type == MACH_PORT_TYPE_SEND_ONCE)
        exception_answer(right->port->object, MIG_SERVER_DIED);
    right_consume(right);
}

void rights_report_leaks(void)
{
    static const char *const kinds[] = {[PORT_TASK] = "a task",
                                        [PORT_THREAD] = "a thread",
                                        [PORT_TOKEN] = "a task's token",
                                        [PORT_USER] = "a port of its own",
                                        [PORT_REPLY] = "an exception's reply port",
                                        [PORT_GUEST] = "a program's own exception port"};
    for (struct right *right = rights; right < rights + right_count; right++) {
        if (!right->type || right->type & (MACH_PORT_TYPE_RECEIVE | MACH_PORT_TYPE_PORT_SET) ||
            right->port->kind == PORT_SELF)
            continue;
        if (right->type == MACH_PORT_TYPE_SEND_ONCE)
            fault("an exception was never answered (reply right %#x)", name_of(right));
        else
            fault("leaked %u reference(s) to %s (%sname %#x)", right->references, kinds[right->port->kind],
                  right->port->dead ? "dead " : "", name_of(right));
    }
}

/* ipc_space_terminate */
void ipc_shut_down(void)
{
    for (struct right *right = rights; right < rights + right_count; right++) {
        if (right->type == MACH_PORT_TYPE_SEND_ONCE)
            exception_answer(right->port->object, MIG_SERVER_DIED);
        else if (right->type & MACH_PORT_TYPE_RECEIVE)
            port_destroy(right->port);
    }
}

#define REQUIRE_OWN_SPACE(space)                                                                                       \
    do {                                                                                                               \
        if ((space) != mach_task_self_)                                                                                \
            return MACH_SEND_INVALID_DEST;                                                                             \
    } while (0)

kern_return_t mach_port_allocate(ipc_space_t space, mach_port_right_t kind, mach_port_name_t *name)
{
    MACH_CALL();
    REQUIRE_OWN_SPACE(space);
    if (kind != MACH_PORT_RIGHT_RECEIVE && kind != MACH_PORT_RIGHT_PORT_SET)
        return KERN_INVALID_VALUE;
    struct port *port = port_create(kind == MACH_PORT_RIGHT_RECEIVE ? PORT_USER : PORT_SET, NULL);
    *name = port->name = name_of(right_create(MACH_PORT_TYPE_SEND << kind, port));
    count_rights(1);
    return KERN_SUCCESS;
}

/* XNU raises a guard exception for these, which is fatal to some processes. */
static kern_return_t bad_release(mach_port_name_t name, kern_return_t result)
{
    fault("released a right that it does not hold (name %#x)", name);
    return result;
}

/* ipc_right_dealloc */
kern_return_t mach_port_deallocate(ipc_space_t space, mach_port_name_t name)
{
    MACH_CALL();
    REQUIRE_OWN_SPACE(space);
    if (!MACH_PORT_VALID(name))
        return KERN_SUCCESS;
    struct right *right = right_find(name);
    if (!right || !right->references)
        return bad_release(name, right ? KERN_INVALID_RIGHT : KERN_INVALID_NAME);
    release(right);
    return KERN_SUCCESS;
}

/* ipc_right_delta */
kern_return_t mach_port_mod_refs(ipc_space_t space, mach_port_name_t name, mach_port_right_t kind,
                                 mach_port_delta_t delta)
{
    MACH_CALL();
    REQUIRE_OWN_SPACE(space);
    if (kind > MACH_PORT_RIGHT_DEAD_NAME)
        return KERN_INVALID_VALUE;
    if (!MACH_PORT_VALID(name))
        return kind == MACH_PORT_RIGHT_SEND || kind == MACH_PORT_RIGHT_SEND_ONCE ? KERN_SUCCESS : KERN_INVALID_NAME;
    struct right *right = right_find(name);
    mach_port_type_t type = MACH_PORT_TYPE_SEND << kind;
    if (!right)
        return bad_release(name, KERN_INVALID_NAME);
    if (!(right->type & type))
        return KERN_INVALID_RIGHT;
    if (delta > 0 && kind != MACH_PORT_RIGHT_SEND && kind != MACH_PORT_RIGHT_DEAD_NAME)
        return KERN_INVALID_VALUE;

    if (kind == MACH_PORT_RIGHT_RECEIVE || kind == MACH_PORT_RIGHT_PORT_SET) {
        if (delta < -1)
            return KERN_INVALID_VALUE;
        if (delta) {
            struct port *port = right->port;
            right_drop(right, type);
            count_rights(-1);
            port_destroy(port);
        }
        return KERN_SUCCESS;
    }
    if (delta < -(int)right->references)
        return bad_release(name, KERN_INVALID_VALUE);
    for (; delta < 0; delta++)
        release(right);
    right->references += (unsigned)delta;
    count_rights(delta);
    return KERN_SUCCESS;
}

kern_return_t mach_port_get_refs(ipc_space_t space, mach_port_name_t name, mach_port_right_t kind,
                                 mach_port_urefs_t *references)
{
    MACH_CALL();
    REQUIRE_OWN_SPACE(space);
    const struct right *right = right_find(name);
    if (kind > MACH_PORT_RIGHT_DEAD_NAME)
        return KERN_INVALID_VALUE;
    if (!right)
        return KERN_INVALID_NAME;
    bool counted = kind == MACH_PORT_RIGHT_SEND || kind == MACH_PORT_RIGHT_DEAD_NAME;
    *references = !(right->type & MACH_PORT_TYPE_SEND << kind) ? 0 : counted ? right->references : 1;
    return KERN_SUCCESS;
}

kern_return_t mach_port_type(ipc_space_t space, mach_port_name_t name, mach_port_type_t *type)
{
    MACH_CALL();
    REQUIRE_OWN_SPACE(space);
    const struct right *right = right_find(name);
    if (!right && name != MACH_PORT_DEAD)
        return KERN_INVALID_NAME;
    *type = right ? right->type : MACH_PORT_TYPE_DEAD_NAME;
    return KERN_SUCCESS;
}

kern_return_t mach_port_insert_right(ipc_space_t space, mach_port_name_t name, mach_port_t port,
                                     mach_msg_type_name_t disposition)
{
    MACH_CALL();
    REQUIRE_OWN_SPACE(space);
    const struct right *right = right_find(port);
    if (disposition != MACH_MSG_TYPE_MAKE_SEND && disposition != MACH_MSG_TYPE_COPY_SEND)
        return KERN_INVALID_VALUE;
    if (!right ||
        !(right->type & (disposition == MACH_MSG_TYPE_MAKE_SEND ? MACH_PORT_TYPE_RECEIVE : MACH_PORT_TYPE_SEND)))
        return KERN_INVALID_CAPABILITY;
    if (name != port)
        return KERN_INVALID_VALUE;
    right_give_send(right->port);
    return KERN_SUCCESS;
}

static kern_return_t find_member_and_set(mach_port_name_t member_name, mach_port_name_t set_name, struct port **member,
                                         struct port **set)
{
    const struct right *member_right = right_find(member_name), *set_right = right_find(set_name);
    if (!member_right || (set_name && !set_right))
        return KERN_INVALID_NAME;
    if (!(member_right->type & MACH_PORT_TYPE_RECEIVE) || (set_right && set_right->type != MACH_PORT_TYPE_PORT_SET))
        return KERN_INVALID_RIGHT;
    *member = member_right->port;
    *set = set_right ? set_right->port : NULL;
    return KERN_SUCCESS;
}

static void join(struct port *member, struct port *set)
{
    member->set = set;
    if (set && member->queue)
        set->arrivals++;
}

kern_return_t mach_port_move_member(ipc_space_t space, mach_port_name_t member_name, mach_port_name_t set_name)
{
    MACH_CALL();
    REQUIRE_OWN_SPACE(space);
    struct port *member, *set;
    kern_return_t result = find_member_and_set(member_name, set_name, &member, &set);
    if (result != KERN_SUCCESS)
        return result;
    if (!set && !member->set)
        return KERN_NOT_IN_SET;
    join(member, set);
    return KERN_SUCCESS;
}

kern_return_t mach_port_insert_member(ipc_space_t space, mach_port_name_t member_name, mach_port_name_t set_name)
{
    MACH_CALL();
    REQUIRE_OWN_SPACE(space);
    struct port *member, *set;
    kern_return_t result = find_member_and_set(member_name, set_name, &member, &set);
    if (result != KERN_SUCCESS || !set)
        return result ? result : KERN_INVALID_RIGHT;
    if (member->set)
        return KERN_ALREADY_IN_SET;
    join(member, set);
    return KERN_SUCCESS;
}

kern_return_t mach_port_extract_member(ipc_space_t space, mach_port_name_t member_name, mach_port_name_t set_name)
{
    MACH_CALL();
    REQUIRE_OWN_SPACE(space);
    struct port *member, *set;
    kern_return_t result = find_member_and_set(member_name, set_name, &member, &set);
    if (result != KERN_SUCCESS)
        return result;
    if (!set || member->set != set)
        return KERN_NOT_IN_SET;
    member->set = NULL;
    return KERN_SUCCESS;
}

/* ipc_right_request_alloc, for dead names only. */
kern_return_t mach_port_request_notification(ipc_space_t space, mach_port_name_t name, mach_msg_id_t id,
                                             mach_port_mscount_t sync, mach_port_t notify,
                                             mach_msg_type_name_t disposition, mach_port_t *previous)
{
    MACH_CALL();
    REQUIRE_OWN_SPACE(space);
    struct right *right = right_find(name);
    const struct right *receiver = right_find(notify);
    if (id != MACH_NOTIFY_DEAD_NAME)
        return KERN_INVALID_VALUE;
    if (notify &&
        (!receiver || !(receiver->type & MACH_PORT_TYPE_RECEIVE) || disposition != MACH_MSG_TYPE_MAKE_SEND_ONCE))
        return KERN_INVALID_CAPABILITY;
    if (!right)
        return KERN_INVALID_NAME;
    bool dead = right->type == MACH_PORT_TYPE_DEAD_NAME;
    if (dead && (!sync || !notify))
        return KERN_INVALID_ARGUMENT;
    right->notify = receiver ? receiver->port : NULL;
    if (dead)
        notify_dead_name(right);
    *previous = MACH_PORT_NULL;
    return KERN_SUCCESS;
}

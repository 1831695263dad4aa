/* Ports, and the one name space that the model has: the debugger's. */
#ifndef XNU_IPC_H
#define XNU_IPC_H

#include "base.h"

#pragma GCC visibility push(hidden)

enum port_kind {
    PORT_USER,
    PORT_SET,
    PORT_SELF,
    PORT_TASK,
    PORT_THREAD,
    PORT_REPLY,
    PORT_TOKEN, /* its object is a task's port */
    PORT_GUEST  /* its receive right is a guest task's */
};

struct message {
    struct message *next;
    uint64_t sequence;
    struct port *reply;      /* becomes a send-once right */
    struct port *carried[2]; /* become send rights, in descriptors */
    mach_msg_size_t size;
    uint8_t bytes[];
};

/* A port's record outlives it, so any pointer to one stays valid. */
struct port {
    struct port *older;
    enum port_kind kind;
    bool dead, read_only;
    void *object;          /* the task, or the thread, which for a reply port is the one that waits */
    mach_port_name_t name; /* of the debugger's send or receive right, if it has one */
    struct port *set;
    struct message *queue;
    uint64_t arrivals; /* messages so far, here or at a member */
};

/* An entry of the name space. */
struct right {
    unsigned generation;
    mach_port_type_t type; /* 0 if the name is free */
    struct port *port;
    unsigned references; /* of a send right or dead name */
    struct port *notify; /* gets the dead-name notification */
    uint64_t freed;
};

struct port *port_create(enum port_kind kind, void *object);
void port_destroy(struct port *port);
void port_enqueue(struct port *port, struct message *message);
/* The member of a set, or the port itself, that has the oldest message. NULL if there is none. */
struct port *port_with_message(struct port *port);
/* Gives back what a message carries, as if nobody had received it. */
void message_destroy(struct message *message);

struct right *right_find(mach_port_name_t name);
/* The live port that a send right names, or NULL. */
struct port *right_send_port(mach_port_name_t name);
mach_port_name_t right_give_send(struct port *port);
mach_port_name_t right_give_send_once(struct port *port);
/* Uses up one reference of a send right, send-once right or dead name. */
void right_consume(struct right *right);
void rights_report_leaks(void);
void ipc_boot(void);
void ipc_shut_down(void);

#pragma GCC visibility pop
#endif

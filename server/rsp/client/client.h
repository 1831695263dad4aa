/* One debugger's conversation with rspd. It does no I/O: bytes come in through client_receive, and go out through
 * the host's `send`. */
#pragma once

#include "base/attachments.h"
#include "base/framer.h"
#include "control/control.h"
#include "control/search.h"
#include "rsp/client/dialect.h"
#include "transport/fetch.h"

struct entrance;

/* What a client needs of the server around it. */
struct client_host {
    void (*send)(void *context, const void *bytes, size_t len);
    /* control_launch, through the wrapper if rspd was given one. For an app, *pid is 0 and the rest is as after
     * attach_by_name. */
    bool (*launch)(void *context, const struct launch *launch, int *pid, struct error *err);
    /* Fills in launch->stdio: with a terminal that comes back through client_print if `forwarded`, else with ours. */
    bool (*prepare_stdio)(void *context, bool forwarded, struct launch *launch, struct error *err);
    /* The launch is over, whether it worked or not. */
    void (*release_stdio)(void *context);
    bool (*feed_terminal)(void *context, const void *bytes, size_t len, struct error *err);
    /* Passes on what the program has written so far. */
    void (*drain_terminal)(void *context);
    bool (*attach)(void *context, int pid, struct error *err);
    /* Attaches now or later. A later failure comes through client_fail_request. */
    bool (*attach_by_name)(void *context, const char *name, enum attach_mode mode, struct error *err);
    /* Returns whether a wait for a name was ended. */
    bool (*cancel_attach)(void *context);
    /* Starts a program that is not debugged, in a process group of its own; and kills that group. */
    bool (*spawn)(void *context, const struct launch *launch, int passed_fd, int *pid, struct error *err);
    bool (*kill_spawned)(void *context, int pid);
    /* The client will open another connection, for a session that works in `directory`. Says where to. */
    bool (*expect_session)(void *context, const char *directory, struct entrance *entrance, struct error *err);
    /* Whether a process waits for a platform's user to connect to it, and where. */
    bool (*find_waiting_session)(void *context, struct entrance *entrance);
    void (*quit)(void *context);
    void *context;
    char *const *default_argv; /* the program on rspd's command line, or null */
    const char *directory;     /* where programs start unless the client says otherwise, or null */
    const char *own_path;
    const char *programs_folder; /* for the programs that rspd-link copies here, or null for the default */
    bool is_platform;            /* the client debugs nothing on this connection, and launches to let run */
    bool has_platform;           /* a platform connection started this session */
    bool is_hosted;              /* rspd-link has started the client, and shows what that does not expect */
    bool keep_aslr;              /* unless the client says otherwise */
    bool started_by_client;      /* so the two share a machine */
    bool link_is_noisy;          /* so acknowledgements must go on */
    bool takes_parts;            /* `send` may be given a frame in several calls */
    bool link_is_slow;           /* so compression is worth offering */
};

/* The reply that is still owed to the last packet. */
enum owed {
    OWED_NOTHING,
    OWED_STOP,       /* to a resume, in all-stop */
    OWED_START,      /* to vRun or vAttach: a stop reply */
    OWED_START_OK,   /* to A, or to vAttach in non-stop */
    OWED_END_OK,     /* to D or vKill */
    OWED_END_STATUS, /* to k, from a client that expects one */
    OWED_END_SILENT,
    OWED_POLL, /* to whatever called client_wait */
};

/* A pid or tid of 0 means any, and -1 means all. */
struct thread_id {
    int pid;
    int64_t tid;
};

struct client;

/* Carries on as a packet's handler does, and may wait again. With `gives_up` it must end the wait. */
typedef bool client_poller(struct client *client, bool gives_up, struct error *err);

struct client {
    struct control *control;
    struct client_host host;
    struct dialect dialect;
    bool extended; /* it asked that rspd outlive the process */

    struct buf reply; /* the payload that a handler is building */
    enum owed owed;
    int owed_pid;            /* 0 while the host waits for a name */
    client_poller *poller;   /* under OWED_POLL */
    struct error last_error; /* for a client that was sent only its number */

    struct thread_id selected; /* for registers and memory: Hg, and each all-stop report */
    struct thread_id resumed;  /* for c and s: Hc */
    bool is_in_trace_frame;    /* QTFrame has selected one, and reads are of that */

    /* For the packet in hand, as its table row asks. */
    struct process *process;
    struct thread *thread;
    struct program *program; /* the same two, for a packet that only reads */
    uint64_t tid;

    const struct packet *const *topics;             /* the tables of handlers, and then null */
    struct attachments attachments;                 /* what handlers keep for the length of the conversation */
    uint64_t memory_reads;                          /* how many the client has made */
    bool is_guessing;                               /* the packet in hand is one that the client may never send */
    uint64_t fetch_count;                           /* tells one run of guesses from the next */
    void (*before_stop)(struct client *client);     /* if not null, called ahead of an all-stop reply */
    bool has_patched;                               /* one of its breakpoints has been planted */
    uint64_t next_view_handles[FETCH_VIEW_HANDLES]; /* the next free ones if it has just opened an ELF view, or zeros */
    struct wire *wire;                              /* private to client.c */
};

struct client *client_open(struct control *control, struct client_host host, const struct packet *const *topics);
void client_free(struct client *client);

/* Handles input up to the end of one packet. Pump control before the next call. */
void client_receive(struct client *client, struct cursor *input);

/* Call it every few milliseconds while the client is owed OWED_POLL. */
void client_poll(struct client *client);

/* Whether the last packet must be answered before another is read. */
bool client_is_busy(const struct client *client);

/* Returns false if the client cannot take text now, which is whenever it does not wait for a stop. */
bool client_print(struct client *client, const void *text, size_t len);
void client_fail_request(struct client *client, const struct error *err);

/* gdb before 16 shows no reason, so it goes to rspd's user and to a link that has started the client. */
void client_explain_failed_start(struct client *client, const struct error *err);

/* For handlers. client_wait puts off the reply, until the client's next packet or ^C at the latest, and yields true. */
bool client_wait(struct client *client, client_poller *poller);
void client_send(struct client *client, const void *payload, size_t len);
void client_notify(struct client *client, const void *payload, size_t len);
void client_send_text(struct client *client, const void *text, size_t len); /* as O packets */
void client_stop_acks(struct client *client);                               /* after this reply */
void client_withhold_reply(struct client *client);                          /* for a packet that has none */
void client_compress(struct client *client);                                /* after this reply */
void client_send_error(struct client *client, const struct error *err);

/* For a handler that builds a long reply REPLY_PART bytes at a time, and will neither fail nor look back at it. Sends
 * what there is if the conversation allows, so that memory is needed for one part only. */
#define REPLY_PART 0x4000
void client_send_part(struct client *client);

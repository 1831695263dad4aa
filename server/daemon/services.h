/* What a session does for its client, besides carrying its bytes: launching, attaching, and the program's terminal. */
#pragma once

#include "daemon/session.h"

struct client_host services_for(struct session *session);

/* The launch of the command line's program. Here and below, `context` is the session. */
bool services_launch(void *context, const struct launch *launch, int *pid, struct error *err);

/* Text for the user from run control: to the client if it can take it, or else to our output. */
void services_print(void *context, const char *text, size_t len);

void services_update_terminal(struct session *session);

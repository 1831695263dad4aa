/* Delivering stops: as the reply that is owed, or as notifications in non-stop mode. */
#pragma once

#include "rsp/client/client.h"

/* For control's listener. */
void client_report(struct client *client, const struct stop *stop);

/* Whether the client has yet to be told of a stop or an exit. */
bool client_has_unread_stops(struct client *client);

/* Whether the client has yet to fetch a stop of this thread. Until it has, it believes that the thread runs. */
bool stops_is_queued(struct client *client, const struct thread *thread);

/* Answers a resume with a stop that was held back, if there is one, so that nothing runs. */
bool stops_reply_held(struct client *client);

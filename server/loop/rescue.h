/* The last attempt to leave the program unharmed when rspd itself gets a fatal signal. */
#pragma once

#include "control/control.h"

/* Null ends the watch. */
void rescue_on_crash(struct control *control);

/* The same from a signal's handler, within that time. It ends by raising the signal. */
void rescue_and_die(int number, unsigned seconds);

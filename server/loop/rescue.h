/* The last attempt to leave the program unharmed when rspd itself gets a fatal signal. */
#pragma once

#include "control/control.h"

/* Null ends the watch. */
void rescue_on_crash(struct control *control);

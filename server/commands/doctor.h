/* `rspd doctor`. It takes its own name as argv[0], and returns the exit status: 0 if nothing failed. */
#pragma once

int command_doctor(int argc, char **argv);

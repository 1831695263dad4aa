/* `rspd backtrace` and `rspd crash`. Each takes its own name as argv[0], and returns the exit status. */
#pragma once

int command_backtrace(int argc, char **argv);
int command_crash(int argc, char **argv);

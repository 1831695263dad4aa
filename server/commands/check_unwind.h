/* `rspd check-unwind`. It takes its own name as argv[0], and returns the exit status. */
#pragma once

int command_check_unwind(int argc, char **argv);

/* `rspd elf-view`. It takes its own name as argv[0], and returns the exit status. */
#pragma once

int command_elf_view(int argc, char **argv);

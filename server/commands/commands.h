/* The commands that need no client. Each takes its own name as argv[0], and returns the exit status. */
#pragma once

int command_apps(char **argv);
int command_backtrace(char **argv);
int command_check_unwind(char **argv);
int command_crash(char **argv);
int command_doctor(char **argv);
int command_elf_view(char **argv);
int command_symbolicate(char **argv);
int command_own_libraries(char **argv);
int command_shell_words(char **argv);

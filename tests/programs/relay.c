/* A library that calls back into the program. */
int relay(int (*callback)(int))
{
    return callback(5) + 1;
}

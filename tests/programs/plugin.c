/* A library for loader.c to load. */
int plugin_calls;

int plugin_entry(int n)
{
    plugin_calls++;
    return n + 7;
}

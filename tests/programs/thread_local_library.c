/* A library with a thread-local variable whose first value is VALUE. */
#ifndef VALUE
#define VALUE 0
#endif

__thread int local_value = VALUE;
__thread char too_large_for_the_static_block[9000];

int get(void)
{
    return local_value;
}

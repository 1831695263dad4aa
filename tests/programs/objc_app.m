/* Passes through a method of its own and two of objc_kit.m's. With an argument, it then crashes. */
#include "program.h"

__attribute__((objc_root_class))
@interface Root
@end

@interface Window : Root
+ (int)show:(void (*)(void))callback;
@end

@interface Delegate : Root
@end

static int crashes;

KEEP void drawn(void)
{
    if (crashes)
        __builtin_trap();
}

@implementation Delegate
+ (int)launch
{
    return [Window show:drawn];
}
@end

int main(int argc, char **argv)
{
    crashes = argc > 1;
    return [Delegate launch];
}

/* A library with every kind of method, which calls back through two of them. Root is objc_runtime.m's. */
__attribute__((objc_root_class))
@interface Root
@end

@interface Window : Root
@property int width;
@end

@interface View : Root
@end

@implementation View
+ (int)draw:(void (*)(void))callback
{
    callback();
    return 1;
}

- (int)resize:(int)width animated:(int)is_animated
{
#if __LP64__
    /* What Apple's clang makes of a message. The linker writes a stub that loads the selector. */
    int send_width(id receiver) __asm("_objc_msgSend$width"), send_hide(id receiver) __asm("_objc_msgSend$hide");
    width += send_width(self) + send_hide(self);
#endif
    return width * is_animated;
}
@end

@implementation Window
+ (int)show:(void (*)(void))callback
{
    return [View draw:callback] + 2;
}
@end

@implementation View (Colours)
- (int)tint
{
    return 3;
}
@end

@implementation Root (Kit)
+ (int)shared
{
    return 4;
}

- (int)hide
{
    return 5;
}
@end

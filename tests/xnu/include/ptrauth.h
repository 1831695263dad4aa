/* Clang's pointer authentication intrinsics, with the debugger's keys. They do nothing unless it is arm64e. */
#ifndef XNU_PTRAUTH_H
#define XNU_PTRAUTH_H

#include <stdint.h>

typedef enum {
    ptrauth_key_asia = 0,
    ptrauth_key_asib = 1,
    ptrauth_key_asda = 2,
    ptrauth_key_asdb = 3,
    ptrauth_key_function_pointer = ptrauth_key_asia,
    ptrauth_key_return_address = ptrauth_key_asib,
    ptrauth_key_process_independent_code = ptrauth_key_asia,
    ptrauth_key_process_independent_data = ptrauth_key_asda,
} ptrauth_key;

uint64_t xnu_ptrauth_sign(uint64_t pointer, int key, uint64_t discriminator);
uint64_t xnu_ptrauth_strip(uint64_t pointer);
uint64_t xnu_ptrauth_discriminator(const char *text);

#define ptrauth_sign_unauthenticated(pointer, key, data)                                                               \
    ((__typeof__(pointer))xnu_ptrauth_sign((uint64_t)(pointer), (key), (uint64_t)(data)))
#define ptrauth_strip(pointer, key) ((__typeof__(pointer))xnu_ptrauth_strip((uint64_t)(pointer)))
#define ptrauth_string_discriminator(text) xnu_ptrauth_discriminator(text)
#define ptrauth_blend_discriminator(pointer, integer)                                                                  \
    (((uint64_t)(pointer) & 0xffffffffffffu) | (uint64_t)(integer) << 48)

#endif

/* The data representation record that precedes a MIG message's arguments. */
#ifndef XNU_MACH_NDR_H
#define XNU_MACH_NDR_H

typedef struct {
    unsigned char mig_vers, if_vers, reserved1, mig_encoding, int_rep, char_rep, float_rep, reserved2;
} NDR_record_t;

extern NDR_record_t NDR_record;

#endif

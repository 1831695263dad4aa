/* C++ type information in a process, as the Itanium ABI lays it out (its section 2.9.5). Objective-C throws through
 * the same runtime, with type information of its own. It may be garbage. */
#pragma once

#include "unwind/walk/walk.h"

enum {
    RTTI_NAME_MAX = 1024,
};

/* Whether a handler for one type catches an exception of another. Each is the address of a std::type_info. */
bool rtti_catches(struct unwinder *unwinder, uint64_t handler, uint64_t thrown);

bool rtti_is_objc(struct unwinder *unwinder, uint64_t type);

/* The mangled name, or that of an Objective-C class. */
bool rtti_name(struct unwinder *unwinder, uint64_t type, char name[RTTI_NAME_MAX]);

/* The type of the exception that an _Unwind_Exception belongs to, or 0 if C++ did not throw it. */
uint64_t rtti_of_exception(struct unwinder *unwinder, uint64_t exception);

// Throws in the way that its argument names. Each handler prints its own line number, so the real runtime says which
// one is right.
#include <exception>
#include <pthread.h>
#include <stdexcept>
#include <stdio.h>
#include <string.h>

#define KEEP __attribute__((noinline, used))
#define CAUGHT (printf("caught at line %d\n", __LINE__), fflush(stdout))

struct Base {
    virtual ~Base() = default;
};
struct Left : virtual Base {
};
struct Right : virtual Base {
};
struct Diamond : Left, Right {
};
struct Plain {
};
struct First : Plain {
};
struct Second : Plain {
};
struct Twice : First, Second {
};
struct Secret : private Plain {
};

struct Cleanup {
    KEEP ~Cleanup()
    {
        puts("cleanup");
    }
};

namespace app
{
template <class T> KEEP void raise(T value)
{
    Cleanup cleanup;
    throw value;
}
} // namespace app

// clang-format off
template <class T> KEEP void sort_out(T value)
{
    try {
        try {
            Cleanup cleanup;
            app::raise(value);
        } catch (long) { CAUGHT;
        } catch (Plain &) { CAUGHT;
        } catch (char *) { CAUGHT;
        }
    } catch (const Base &) { CAUGHT;
    } catch (const Base *) { CAUGHT;
    }
}

template <class T> KEEP void middle(T value)
{
    try {
        sort_out(value);
    } catch (const std::exception &) { CAUGHT;
    } catch (const int *const *) { CAUGHT;
    } catch (const void *) { CAUGHT;
    } catch (Second &) { CAUGHT;
    }
}

template <class T> KEEP void outermost(T value)
{
    try {
        middle(value);
    } catch (...) { CAUGHT;
    }
}

KEEP void rethrows()
{
    try {
        app::raise(Diamond());
    } catch (Left &) { CAUGHT;
        throw;
    }
}

struct CatchesWhileUnwinding {
    KEEP ~CatchesWhileUnwinding() { sort_out(1L); }
};

KEEP void recursive(int depth)
{
    if (!depth)
        app::raise(1);
    try {
        recursive(depth - 1);
    } catch (int) { CAUGHT;
        if (depth < 3)
            throw;
    }
}

KEEP void again()
{
    std::exception_ptr kept;
    try {
        rethrows();
    } catch (Right &) { CAUGHT;
        kept = std::current_exception();
    }
    try {
        CatchesWhileUnwinding nested;
        std::rethrow_exception(kept);
    } catch (int) { CAUGHT;
    } catch (Base &) { CAUGHT;
    }
    recursive(3);
}
// clang-format on

KEEP void types()
{
    static Diamond diamond;
    static int number, *pointer = &number;
    outermost(1L);
    outermost(1);
    outermost(First());
    outermost(Twice());
    outermost(Secret());
    outermost(diamond);
    outermost(&diamond);
    outermost("text");
    outermost(&pointer);
    outermost(nullptr);
    outermost(&types);
    outermost(std::out_of_range("far"));
}

KEEP void *throws_long(void *)
{
    for (int i = 0; i < 5; i++)
        sort_out(1L);
    return nullptr;
}

KEEP void *throws_error(void *)
{
    for (int i = 0; i < 5; i++)
        middle(std::runtime_error("no"));
    return nullptr;
}

KEEP void promises() noexcept
{
    app::raise(2.5);
}

int main(int, char **argv)
{
    pthread_t threads[2];
    if (!strcmp(argv[1], "types"))
        types();
    if (!strcmp(argv[1], "again"))
        again();
    if (!strcmp(argv[1], "uncaught"))
        middle(2.5);
    if (!strcmp(argv[1], "noexcept"))
        outermost((promises(), 0));
    if (!strcmp(argv[1], "threads")) {
        pthread_create(&threads[0], nullptr, throws_long, nullptr);
        pthread_create(&threads[1], nullptr, throws_error, nullptr);
        pthread_join(threads[0], nullptr);
        pthread_join(threads[1], nullptr);
    }
    return 0;
}

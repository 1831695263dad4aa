/* Puts Darwin builds of zlib, zstd or SQLite to work, and gives them the little of libSystem that they need. */
#include "support.h"

typedef long function(long, long, long, long, long);

const char wanted[] =
    "compress2\0uncompress\0ZSTD_compress\0ZSTD_decompress\0sqlite3_open\0sqlite3_exec\0sqlite3_close\0";
struct {
    function *compress2, *uncompress, *zstd_compress, *zstd_decompress, *open, *exec, *close;
} found;

static _Alignas(16) char heap[32 << 20];
static size_t heap_used;

/* Every other import succeeds and does nothing. */
KEEP long missing(void)
{
    return 0;
}

KEEP void *malloc(size_t size)
{
    char *block = heap + heap_used + 16;
    heap_used += (size + 31) & ~(size_t)15;
    ((size_t *)block)[-1] = size;
    return block;
}

KEEP size_t malloc_size(void *block)
{
    return ((size_t *)block)[-1];
}

KEEP void *calloc(size_t count, size_t size)
{
    return malloc(count * size);
}

KEEP void *realloc(void *block, size_t size)
{
    return memcpy(malloc(size), block, !block ? 0 : size < malloc_size(block) ? size : malloc_size(block));
}

static size_t zone_size(void *zone, void *block)
{
    return zone ? malloc_size(block) : 0;
}

KEEP void *malloc_create_zone(void)
{
    static size_t (*zone[3])(void *, void *) = {[2] = zone_size};
    return zone;
}

KEEP void *malloc_zone_malloc(void *zone, size_t size)
{
    return zone ? malloc(size) : NULL;
}

KEEP void *malloc_zone_realloc(void *zone, void *block, size_t size)
{
    return zone ? realloc(block, size) : NULL;
}

/* With one CPU, SQLite makes a zone of its own. */
KEEP int sysctlbyname(const char *name, int *value)
{
    *value = name != NULL;
    return 0;
}

KEEP void __bzero(void *to, size_t size)
{
    memset(to, 0, size);
}

KEEP void *__memcpy_chk(void *to, const void *from, size_t size, size_t room)
{
    return size <= room ? memmove(to, from, size) : NULL;
}

KEEP void *__memset_chk(void *to, int value, size_t size, size_t room)
{
    return size <= room ? memset(to, value, size) : NULL;
}

KEEP size_t strlen(const char *text)
{
    size_t length = 0;
    while (text[length])
        length++;
    return length;
}

KEEP int strncmp(const char *a, const char *b, size_t size)
{
    for (; size && *a && *a == *b; size--)
        a++, b++;
    return size ? (uint8_t)*a - (uint8_t)*b : 0;
}

KEEP int strcmp(const char *a, const char *b)
{
    return strncmp(a, b, SIZE_MAX);
}

KEEP int memcmp(const void *left, const void *right, size_t size)
{
    const uint8_t *a = left, *b = right;
    for (; size && *a == *b; size--)
        a++, b++;
    return size ? *a - *b : 0;
}

static const char sql[] =
    "create table t(a integer primary key, b text, c real); create index i on t(b);"
    "with recursive n(x) as (select 1 union all select x + 1 from n where x < 20)"
    " insert into t select x, printf('row %d', x * 7 % 11), x / 3.0 from n;"
    "select b, count(*), avg(c), group_concat(a) from t group by b having count(*) > 0 order by 2 desc, 1;"
    "update t set c = c * 2 where b like 'row 1%'; delete from t where a in (select a from t where a % 3 = 0);"
    "select json_object('a', l.a, 'b', upper(r.b)), rank() over (order by l.c) from t l join t r on l.b = r.b;";

static int run_sqlite(void)
{
    long database;

    return found.open((long)":memory:", (long)&database, 0, 0, 0) || found.exec(database, (long)sql, 0, 0, 0) ||
           found.close(database, 0, 0, 0, 0);
}

static int round_trip(long level)
{
    static char packed[1024], unpacked[1024];
    long packed_size = sizeof packed, size = sizeof unpacked;
    if (found.compress2) {
        found.compress2((long)packed, (long)&packed_size, (long)sql, sizeof sql, level);
        found.uncompress((long)unpacked, (long)&size, (long)packed, packed_size, 0);
    } else {
        packed_size = found.zstd_compress((long)packed, packed_size, (long)sql, sizeof sql, level);
        size = found.zstd_decompress((long)unpacked, size, (long)packed, packed_size, 0);
    }
    return size != sizeof sql || memcmp(unpacked, sql, sizeof sql) != 0;
}

int main(void)
{
    if (found.open)
        return run_sqlite();
    return round_trip(1) || round_trip(5) || round_trip(9);
}

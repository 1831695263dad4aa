/* Streams. Output is buffered as C asks; input is not. */
#include "internal.h"

#include <fcntl.h>

enum {
    UNDECIDED = -1
};

struct stream {
    int fd, mode;
    struct stream *next;
    pthread_mutex_t lock;
    size_t used;
    char buffer[BUFSIZ];
};

static FILE standard[] = {{.fd = 0, .mode = _IONBF, .next = &standard[1]},
                          {.fd = 1, .mode = UNDECIDED, .next = &standard[2]},
                          {.fd = 2, .mode = _IONBF}};
static FILE *streams = standard;
FILE *stdin = &standard[0], *stdout = &standard[1], *stderr = &standard[2];

static int drain(FILE *stream)
{
    size_t size = stream->used;
    stream->used = 0;
    for (size_t done = 0; done < size;) {
        ssize_t count = write(stream->fd, stream->buffer + done, size - done);
        if (count < 0 && errno != EINTR)
            return EOF;
        done += count < 0 ? 0 : (size_t)count;
    }
    return 0;
}

static void put_in_stream(void *sink, const char *text, size_t size)
{
    FILE *stream = sink;
    while (size) {
        size_t part = MIN(size, sizeof stream->buffer - stream->used);
        memcpy(stream->buffer + stream->used, text, part);
        stream->used += part;
        text += part;
        size -= part;
        if (stream->used == sizeof stream->buffer)
            drain(stream);
    }
}

static void end_output(FILE *stream)
{
    if (stream->mode == UNDECIDED)
        stream->mode = isatty(stream->fd) ? _IOLBF : _IOFBF;
    if (stream->mode == _IONBF || (stream->mode == _IOLBF && memchr(stream->buffer, '\n', stream->used)))
        drain(stream);
    pthread_mutex_unlock(&stream->lock);
}

int fflush(FILE *stream)
{
    int result = 0;
    for (FILE *each = stream ? stream : streams; each; each = stream ? NULL : each->next) {
        pthread_mutex_lock(&each->lock);
        result |= drain(each);
        pthread_mutex_unlock(&each->lock);
    }
    return result;
}

FILE *fopen(const char *path, const char *mode)
{
    int access_mode = strchr(mode, '+') ? O_RDWR : *mode == 'r' ? O_RDONLY : O_WRONLY;
    int fd = open(path, access_mode | (*mode == 'w' ? O_CREAT | O_TRUNC : *mode == 'a' ? O_CREAT | O_APPEND : 0), 0666);
    FILE *stream = fd < 0 ? NULL : calloc(1, sizeof *stream);
    if (stream) {
        stream->fd = fd;
        stream->next = __atomic_exchange_n(&streams, stream, __ATOMIC_SEQ_CST);
    }
    return stream;
}

/* The record stays on the list, with nothing to flush. */
int fclose(FILE *stream)
{
    return fflush(stream) | close(stream->fd);
}

int fileno(FILE *stream)
{
    return stream->fd;
}

int setvbuf(FILE *stream, char *buffer, int mode, size_t size)
{
    (void)buffer, (void)size;
    stream->mode = mode;
    return 0;
}

void setbuf(FILE *stream, char *buffer)
{
    stream->mode = buffer ? _IOFBF : _IONBF;
}

size_t fwrite(const void *items, size_t size, size_t count, FILE *stream)
{
    pthread_mutex_lock(&stream->lock);
    put_in_stream(stream, items, size * count);
    end_output(stream);
    return count;
}

int fputc(int character, FILE *stream)
{
    fwrite(&(char){(char)character}, 1, 1, stream);
    return (uint8_t)character;
}

int putc(int character, FILE *stream)
{
    return fputc(character, stream);
}

int putchar(int character)
{
    return fputc(character, stdout);
}

int fputs(const char *text, FILE *stream)
{
    return (int)fwrite(text, 1, strlen(text), stream);
}

int puts(const char *text)
{
    return printf("%s\n", text);
}

void perror(const char *prefix)
{
    fprintf(stderr, "%s: %s\n", prefix, strerror(errno));
}

size_t fread(void *items, size_t size, size_t count, FILE *stream)
{
    size_t done = 0;
    for (ssize_t got; done < size * count && (got = read(stream->fd, (char *)items + done, size * count - done)) > 0;)
        done += (size_t)got;
    return size ? done / size : 0;
}

int fgetc(FILE *stream)
{
    uint8_t byte = 0;
    return fread(&byte, 1, 1, stream) ? byte : EOF;
}

int getchar(void)
{
    return fgetc(stdin);
}

char *fgets(char *line, int size, FILE *stream)
{
    int length = 0;
    for (int character = 0; length + 1 < size && character != '\n' && (character = fgetc(stream)) != EOF;)
        line[length++] = (char)character;
    line[length] = '\0';
    return length ? line : NULL;
}

int vfprintf(FILE *stream, const char *format, va_list arguments)
{
    pthread_mutex_lock(&stream->lock);
    int length = format_text(put_in_stream, stream, format, arguments);
    end_output(stream);
    return length;
}

int vprintf(const char *format, va_list arguments)
{
    return vfprintf(stdout, format, arguments);
}

struct text_sink {
    char *at;
    size_t room;
};

static void put_in_text(void *context, const char *text, size_t size)
{
    struct text_sink *sink = context;
    size = MIN(size, sink->room);
    memcpy(sink->at, text, size);
    sink->at += size;
    sink->room -= size;
}

int vsnprintf(char *text, size_t size, const char *format, va_list arguments)
{
    struct text_sink sink = {text, size ? size - 1 : 0};
    int length = format_text(put_in_text, &sink, format, arguments);
    if (size)
        *sink.at = '\0';
    return length;
}

#define RETURN_WITH_ARGUMENTS(call)                                                                                    \
    va_list arguments;                                                                                                 \
    va_start(arguments, format);                                                                                       \
    int length = call;                                                                                                 \
    va_end(arguments);                                                                                                 \
    return length

int printf(const char *format, ...)
{
    RETURN_WITH_ARGUMENTS(vfprintf(stdout, format, arguments));
}

int fprintf(FILE *stream, const char *format, ...)
{
    RETURN_WITH_ARGUMENTS(vfprintf(stream, format, arguments));
}

int dprintf(int fd, const char *format, ...)
{
    RETURN_WITH_ARGUMENTS(vfprintf(&(FILE){.fd = fd, .mode = _IONBF}, format, arguments));
}

int sprintf(char *text, const char *format, ...)
{
    RETURN_WITH_ARGUMENTS(vsnprintf(text, SIZE_MAX, format, arguments));
}

int snprintf(char *text, size_t size, const char *format, ...)
{
    RETURN_WITH_ARGUMENTS(vsnprintf(text, size, format, arguments));
}

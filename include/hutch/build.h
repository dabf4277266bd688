/* Building an image (image.h) from a Dockerfile, with no container engine and no root. */
#ifndef HUTCH_BUILD_H
#define HUTCH_BUILD_H

#include <hutch/command.h>
#include <hutch/image.h>

#ifdef __cplusplus
extern "C" {
#endif

enum {
    /* Run every step, and replace what the cache has for it. */
    HUTCH_BUILD_NO_CACHE = 1 << 0,
    /* A base image that is missing is HUTCH_ERR_NOT_FOUND. */
    HUTCH_BUILD_NO_PULL = 1 << 1,
    /* Each RUN has HUTCH_SANDBOX_SUDO, where this host can give that. */
    HUTCH_BUILD_SUDO = 1 << 2,
    /* COPY copies a source that is a symlink as it is, and not what it leads to. */
    HUTCH_BUILD_KEEP_LINKS = 1 << 3,
    /* No variable of an ENV or of the base image reaches a box. Builds on the image have them. */
    HUTCH_BUILD_PRIVATE_ENV = 1 << 4,
};

typedef struct hutch_build_step {
    size_t size;
    uint32_t number, count; /* from 1, among the instructions that the build needs */
    uint32_t line;
    bool cached;
    const char *text; /* the instruction on one line, for people */
} hutch_build_step;

/* Called before each step does its work. */
typedef void (*hutch_build_step_fn)(const hutch_build_step *step, void *payload);

typedef struct hutch_build_options {
    size_t size;
    uint32_t flags; /* HUTCH_BUILD_* */
    /* For each RUN, and each ADD of a URL, as in hutch_sandbox_options. */
    hutch_network network;
    const char *const *allow;
    const char *const *credentials;

    const char *file;        /* default: Dockerfile, or else Containerfile, in the context */
    const char *target;      /* the stage to build; default: the last */
    const char *const *args; /* NAME=VALUE, or NAME for its value in this process */
    /* For RUN --mount=type=secret. Each is id=ID,src=FILE or id=ID,env=VARIABLE. */
    const char *const *secrets;
    const char *const *secret_values; /* more of those, as ID=VALUE */

    hutch_build_step_fn on_step;
    hutch_output_fn on_output;     /* what the steps print, less the secrets */
    hutch_progress_fn on_progress; /* of pulling a base image */
    void *payload;
    hutch_cancel *cancel;

    /* For each RUN, as in hutch_sandbox_options with HUTCH_SANDBOX_HOST_SIZE. */
    double cpus;
    uint64_t memory_bytes;
    uint64_t no_cache_from; /* as HUTCH_BUILD_NO_CACHE, for the steps from this line on */
    /* The most that the layers of all its stages may have, cached or not, but for those of base
     * images and cache mounts. A step that passes it fails with HUTCH_ERR_NO_SPACE. */
    uint64_t disk_bytes;
} hutch_build_options;
#define HUTCH_BUILD_OPTIONS(...)                         \
    {                                                    \
        .size = sizeof(hutch_build_options), __VA_ARGS__ \
    }

/* Builds the image `name` on the local provider. `context` is the folder that COPY and ADD read;
 * NULL is the current one. A base image that is missing is pulled.
 *
 * Errors name the Dockerfile's line. What hutch cannot build is HUTCH_ERR_UNSUPPORTED, before any
 * step runs, and a command that fails is HUTCH_ERR_PROCESS_EXITED. */
HUTCH_API hutch_status hutch_image_build(hutch_provider *provider, const char *name,
                                         const char *context, const hutch_build_options *options,
                                         hutch_error **err);

/* Empties the cache of steps and of cache mounts. No image is changed. */
HUTCH_API hutch_status hutch_image_prune(hutch_provider *provider, hutch_error **err);

#ifdef __cplusplus
}
#endif

#endif

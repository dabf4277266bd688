/* hutch-image: makes an image's layers, inside the store's id map (protocol/image.h). It is a
 * program of its own because libarchive takes longer to load than a box does to start. */
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/io.h"
#include "image/build.h"
#include "image/export.h"
#include "image/pull.h"
#include "image/steps/worker.h"
#include "layers/home.h"
#include "protocol/image.h"

/* The client sends nothing after its request, so a readable socket means that it has hung up. Kill
 * this process's group, which includes skopeo. */
static void end_if_abandoned(int signal_number)
{
    int saved = errno;
    if (poll(&(struct pollfd){KEEPER_FD, POLLIN}, 1, 0) > 0)
        kill(-getpid(), SIGKILL);
    errno = saved;
}

static hutch_status end_with_client(hutch_error **err)
{
    sigaction(SIGIO, &(struct sigaction){.sa_handler = end_if_abandoned, .sa_flags = SA_RESTART},
              NULL);
    if (fcntl(KEEPER_FD, F_SETOWN, getpid()) < 0 ||
        fcntl(KEEPER_FD, F_SETFL, fcntl(KEEPER_FD, F_GETFL) | O_ASYNC) < 0)
        return error_errno(err, errno, "watch the client");
    end_if_abandoned(SIGIO);
    return HUTCH_OK;
}

static hutch_status open_source(const struct frame *request, const struct build *build,
                                struct holds *holds, int *out, hutch_error **err)
{
    const char *reference = message_string(request->body, IMAGE_TAG_REFERENCE);
    if (request->fd_count == 1) {
        *out = take_fd(&request->fds[0]);
        return HUTCH_OK;
    }
    if (!reference)
        return error_set(err, HUTCH_ERR_PROTOCOL, "the request names no image");

    char folder[48];
    snprintf(folder, sizeof(folder), "%s/pulled", build->draft);
    struct pull pull = {reference, message_number(request->body, IMAGE_TAG_INSECURE), folder};
    TRY(pull_image(&pull, build, holds, err));
    *out = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return *out < 0 ? error_errno(err, errno, "open what skopeo wrote") : HUTCH_OK;
}

static hutch_status put_answer(const struct build *build, struct buffer *answer, hutch_error **err)
{
    struct buffer record = {0};
    message_put_string(&record, RECORD_IMAGE_DIGEST, build->manifest.digest.text);
    for (size_t i = build->layers.count; i-- > 0;)
        message_put_string(&record, RECORD_IMAGE_LAYER, build->layers.items[i]);
    message_put_fields(&record, message_of(&build->manifest.fields), RECORD_IMAGE_TAGS);
    message_put_nested(answer, KEEPER_TAG_RECORD, &record);
    message_put_number(answer, KEEPER_TAG_BYTES, build->bytes);
    return buffer_check(answer, err);
}

struct import {
    char draft[32];
    int locks;
    struct ids ids;
    struct progress progress;
    struct build build;
    struct buffer answer;
};

static void import_done(struct import *import)
{
    buffer_done(&import->answer);
    build_done(&import->build);
    locks_close(&import->locks);
}

static hutch_status perform(struct import *self, const struct frame *request, hutch_error **err)
{
    const char *id = message_string(request->body, KEEPER_TAG_ID);
    const char *name = message_string(request->body, KEEPER_TAG_NAME);
    TRY(home_enter(request->body, err));
    if (request->type != IMAGE_IMPORT || !id || !store_is_id(id) || !name)
        return error_set(err, HUTCH_ERR_PROTOCOL, "the request is malformed");
    snprintf(self->draft, sizeof(self->draft), STORE_TRASH "/%s", id);
    self->ids = ids_of_caller();
    self->build = (struct build){self->draft, &self->ids, &self->progress,
                                 message_number(request->body, IMAGE_TAG_UNTRUSTED)};

    /* Anyone who wants to remove the draft waits for this lock. */
    TRY(locks_open(AT_FDCWD, &self->locks, err));
    TRY(lock_take(self->locks, id, LOCK_RUNNING, 0, NULL, err));
    TRY(end_with_client(err));
    TRY(home_check_ids(&self->ids, err));
    if (self->ids.kind == IDS_SINGLE)
        progress_begin(&self->progress, 0, IMAGE_ONE_ID_NOTE);

    AUTO_CLOSE int source = -1;
    AUTO(holds_done) struct holds not_pulled = {0};
    struct message image = message_bytes(request->body, KEEPER_TAG_RECORD);
    if (!image.size)
        TRY(open_source(request, &self->build, &not_pulled, &source, err));
    TRY(ids_enter(&self->ids, err));
    TRY(image.size ? build_squashed(&self->build, image, err)
                   : build_image(&self->build, source, name, err));
    return put_answer(&self->build, &self->answer, err);
}

static hutch_status perform_export(struct import *self, const struct frame *request,
                                   hutch_error **err)
{
    self->ids = ids_of_caller();
    struct export export = {message_string(request->body, KEEPER_TAG_NAME),
                            message_bytes(request->body, KEEPER_TAG_RECORD), &self->ids,
                            &self->progress};
    TRY(home_enter(request->body, err));
    if (!export.name || request->fd_count != 1)
        return error_set(err, HUTCH_ERR_PROTOCOL, "the request is malformed");
    TRY(end_with_client(err));
    TRY(home_check_ids(&self->ids, err));
    TRY(ids_enter(&self->ids, err));
    TRY(export_write(&export, request->fds[0], err));
    export_put_notices(&export, &self->answer);
    return HUTCH_OK;
}

int main(int argc, char **argv)
{
    if (argc != 2 || (strcmp(argv[1], "import") != 0 && strcmp(argv[1], "build") != 0)) {
        fputs("hutch-image is started by hutch, and is of no use on its own\n", stderr);
        return 2;
    }
    umask(022);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);

    AUTO(link_done) struct link client;
    struct frame request;
    link_init(&client, KEEPER_FD);
    if (strcmp(argv[1], "build") == 0) {
        worker_serve(&client);
        return 0;
    }
    if (link_await(&client, HUTCH_FOREVER, NULL, &request, NULL) != HUTCH_OK)
        return 1;

    AUTO(import_done) struct import import = {.locks = -1, .progress = {&client}};
    hutch_error *err = NULL;
    hutch_status status =
        (request.type == IMAGE_EXPORT ? perform_export : perform)(&import, &request, &err);
    if (status != HUTCH_OK)
        message_put_error(&import.answer, err);
    error_clear(&err);

    signal(SIGIO, SIG_IGN);
    link_queue(&client, &(struct frame){IMAGE_READY, .body = message_of(&import.answer)}, NULL);
    link_await(&client, HUTCH_FOREVER, NULL, &request, NULL);
    return status != HUTCH_OK;
}

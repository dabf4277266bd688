#include "egress/divert.h"

#include "wire/hello.h"

hutch_status diversion_take(struct diversion *self, const struct injection *injection,
                            uint16_t port, struct slice data, struct buffer *out)
{
    char name[HELLO_NAME_SIZE];
    buffer_append(&self->held, data.data, data.size);
    TRY(buffer_check(&self->held, NULL));
    enum hello kind = hello_parse((struct slice){buffer_text(&self->held), self->held.size}, name);
    if (kind == HELLO_PARTIAL && data.size > 0)
        return HUTCH_OK;

    if (kind != HELLO_WHOLE || !host_name_tidy(name, strlen(name), self->asked))
        *self->asked = '\0';
    if (injection_has_host(injection, self->asked, port))
        memcpy(self->host, self->asked, sizeof(self->host));
    self->awaits_hello = false;
    *out = self->held;
    self->held = (struct buffer){0};
    return HUTCH_OK;
}

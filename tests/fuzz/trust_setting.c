/* The input is a box's settings. A path is part of one of its lines, and no later line changes it.
 */
#include <string.h>

#include "base/buffer.h"
#include "keeper/trust_setting.h"
#include "support/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *text = strndup((const char *)data, size);
    AUTO(buffer_done) struct buffer longer = {0};
    char path[TRUST_SETTING_SIZE], again[TRUST_SETTING_SIZE];
    buffer_printf(&longer, "%s\ncafile = /last", text);
    bool is_set = trust_setting_find(text, "cafile", path);
    require(!is_set ||
            (*path && !strpbrk(path, "\"\r\n") && memmem(data, size, path, strlen(path))));
    require(trust_setting_find(longer.data, "cafile", again));
    require(strcmp(again, is_set ? path : "/last") == 0);
    return 0;
}

/* Reads a setting that names a file of authorities, from a box's npmrc, pip.conf or the like. */
#pragma once

#include <stdbool.h>

enum {
    TRUST_SETTING_SIZE = 256
};

/* Gives the value on the first line that sets `name`, and cuts up `text`. Only that line counts, so
 * that a box cannot have any number of files read. */
bool trust_setting_find(char *text, const char *name, char path[TRUST_SETTING_SIZE]);

#include "keeper/trust_setting.h"

#include <stdio.h>
#include <string.h>

bool trust_setting_find(char *text, const char *name, char path[TRUST_SETTING_SIZE])
{
    char key[32];
    for (const char *line; (line = strsep(&text, "\r\n"));)
        if (sscanf(line, " %31[^= \t]%*[= \t\"]%255[^\"]", key, path) == 2 &&
            strcasecmp(key, name) == 0)
            return true;
    return false;
}

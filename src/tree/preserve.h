/* What a plain copy or replacement of a file would lose: holes, its ACL and its extended
 * attributes. Each function returns false and sets errno on failure. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/stat.h>

/* Fills the empty file `to` with the bytes of `from`, whose stat is `file`. Holes stay holes, and
 * blocks are shared where the filesystem can. */
bool preserve_copy(int from, int to, const struct stat *file);
/* The same for the bytes from `start` to `end`, where `to` ends so far at `start`. */
bool preserve_copy_part(int from, int to, off_t start, off_t end);

/* Appends to a file that is being filled from a stream. Whole blocks of zeros become holes. */
bool preserve_append(int fd, const char *data, size_t size);

/* Gives the new regular file `to` the ACL and the extended attributes of `from`, which it will
 * replace, except for those that vouch for the old bytes, such as file capabilities. Either may be
 * an O_PATH descriptor. It changes the mode of `to`, so set that afterwards. */
bool preserve_attributes(int from, int to);

/* Sets each NAME=VALUE of `changes`, in order. An item with no '=' removes the attributes whose
 * names start with it. */
bool preserve_set_attributes(int fd, const char *const *changes);

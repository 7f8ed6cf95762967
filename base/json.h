/* What jansson lacks. */
#pragma once

#include <jansson.h>
#include <stddef.h>

/* Appends `item` and takes it over. Without memory the list is freed and stays NULL from then on,
 * so a loop needs one check at its end and never yields a list with gaps. */
void json_list_add(json_t **list, json_t *item);

/* Any bytes as a base64 string, and back into memory for the caller to free (with a final NUL). */
json_t *json_from_bytes(const void *bytes, size_t size);
int json_to_bytes(void **bytes, size_t *size, const json_t *string);

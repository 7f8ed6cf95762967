#include "base/credentials.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static bool copy_string(char **copy, const char *original)
{
    *copy = original ? strdup(original) : NULL;
    return *copy || !original;
}

static bool same_string(const char *a, const char *b)
{
    return a && b ? strcmp(a, b) == 0 : a == b;
}

static void wipe_string(char *string)
{
    if (string)
        explicit_bzero(string, strlen(string));
    free(string);
}

int credentials_copy(struct credentials *copy, const struct credentials *original)
{
    struct credentials made = {0};
    if (!copy_string(&made.ca_pem, original->ca_pem) ||
        !copy_string(&made.certificate_pem, original->certificate_pem) ||
        !copy_string(&made.key_pem, original->key_pem) ||
        !copy_string(&made.token, original->token) ||
        !copy_string(&made.server_name, original->server_name)) {
        credentials_clear(&made);
        return -ENOMEM;
    }
    *copy = made;
    return 0;
}

bool credentials_equal(const struct credentials *a, const struct credentials *b)
{
    return same_string(a->ca_pem, b->ca_pem) &&
           same_string(a->certificate_pem, b->certificate_pem) &&
           same_string(a->key_pem, b->key_pem) && same_string(a->token, b->token) &&
           same_string(a->server_name, b->server_name);
}

void credentials_clear(struct credentials *credentials)
{
    wipe_string(credentials->ca_pem);
    wipe_string(credentials->certificate_pem);
    wipe_string(credentials->key_pem);
    wipe_string(credentials->token);
    wipe_string(credentials->server_name);
    *credentials = (struct credentials){0};
}

#pragma once

#include <stdbool.h>

/* How to verify an API server and prove who we are. A string is NULL where there is none. */
struct credentials {
    char *ca_pem; /* without it nothing is verified, and so nothing below is ever sent */
    char *certificate_pem;
    char *key_pem;
    char *token;
    char *server_name; /* the name to verify, where it is not the address that was dialled */
};

int credentials_copy(struct credentials *copy, const struct credentials *original);
bool credentials_equal(const struct credentials *a, const struct credentials *b);
/* Wipes and frees the strings. */
void credentials_clear(struct credentials *credentials);

/* Certificates for tests. */
#pragma once

#include <openssl/x509.h>

struct issued {
    EVP_PKEY *key;
    X509 *certificate;
    char *key_pem, *certificate_pem;
};

/* Self-signed, and so its own CA. `names` reads like "IP:127.0.0.1,DNS:kubernetes". */
struct issued issue(const char *names, long valid_seconds);
void issued_clear(struct issued *issued);

#include "base/hmac.h"

#include <errno.h>
#include <openssl/core_names.h>
#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <pthread.h>
#include <string.h>

static pthread_key_t context_key;
static bool has_context_key;

/* That wipes the last key too. */
static void free_context(void *context)
{
    EVP_MAC_CTX_free(context);
}

static void create_context_key(void)
{
    has_context_key = pthread_key_create(&context_key, free_context) == 0;
}

/* Each thread keeps one, since making it takes longer than several tags. NULL on failure. */
static EVP_MAC_CTX *thread_context(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, create_context_key);
    EVP_MAC_CTX *context = has_context_key ? pthread_getspecific(context_key) : NULL;
    if (context || !has_context_key)
        return context;

    const OSSL_PARAM sha256[] = {
        OSSL_PARAM_construct_utf8_string(OSSL_MAC_PARAM_DIGEST, "SHA256", 0), OSSL_PARAM_END};
    EVP_MAC *hmac = EVP_MAC_fetch(NULL, "HMAC", NULL);
    context = hmac ? EVP_MAC_CTX_new(hmac) : NULL;
    EVP_MAC_free(hmac);
    if (context && EVP_MAC_CTX_set_params(context, sha256) &&
        pthread_setspecific(context_key, context) == 0)
        return context;
    EVP_MAC_CTX_free(context);
    return NULL;
}

int hmac_compute(uint8_t tag[HMAC_TAG_SIZE], const struct auth_key *key, const uint8_t *bytes,
                 size_t size)
{
    EVP_MAC_CTX *context = thread_context();
    uint8_t digest[EVP_MAX_MD_SIZE];

    if (!context || !EVP_MAC_init(context, key->bytes, key->size, NULL) ||
        !EVP_MAC_update(context, bytes, size) ||
        !EVP_MAC_final(context, digest, NULL, sizeof digest))
        return -ENOMEM;
    memcpy(tag, digest, HMAC_TAG_SIZE);
    return 0;
}

bool hmac_equal(const uint8_t a[HMAC_TAG_SIZE], const uint8_t b[HMAC_TAG_SIZE])
{
    return CRYPTO_memcmp(a, b, HMAC_TAG_SIZE) == 0;
}

const struct auth_key *auth_find_key(const struct auth_settings *auth, uint8_t id)
{
    for (size_t i = 0; i < auth->key_count; i++)
        if (auth->keys[i].id == id)
            return &auth->keys[i];
    return NULL;
}

const struct auth_key *auth_signing_key(const struct auth_settings *auth)
{
    if (auth->mode != AUTH_PERMISSIVE && auth->mode != AUTH_ENFORCE)
        return NULL;
    return auth_find_key(auth, auth->active_key);
}

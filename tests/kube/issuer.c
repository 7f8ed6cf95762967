#include "tests/kube/issuer.h"

#include <check.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>
#include <string.h>

static char *take_text(BIO *memory)
{
    char *data;
    long size = BIO_get_mem_data(memory, &data);
    char *text = strndup(data, size);

    BIO_free(memory);
    return text;
}

struct issued issue(const char *names, long valid_seconds)
{
    struct issued issued = {EVP_EC_gen("P-256"), X509_new()};
    X509_EXTENSION *extension = X509V3_EXT_conf_nid(NULL, NULL, NID_subject_alt_name, names);
    X509_NAME *subject = X509_get_subject_name(issued.certificate);
    BIO *key = BIO_new(BIO_s_mem()), *certificate = BIO_new(BIO_s_mem());

    X509_set_version(issued.certificate, X509_VERSION_3);
    X509_NAME_add_entry_by_txt(subject, "CN", MBSTRING_ASC, (const unsigned char *)"test", -1, -1,
                               0);
    X509_set_issuer_name(issued.certificate, subject);
    X509_gmtime_adj(X509_getm_notBefore(issued.certificate), -3600);
    X509_gmtime_adj(X509_getm_notAfter(issued.certificate), valid_seconds);
    X509_set_pubkey(issued.certificate, issued.key);
    X509_add_ext(issued.certificate, extension, -1);
    X509_EXTENSION_free(extension);
    ck_assert(X509_sign(issued.certificate, issued.key, EVP_sha256()) > 0);

    PEM_write_bio_PrivateKey(key, issued.key, NULL, NULL, 0, NULL, NULL);
    PEM_write_bio_X509(certificate, issued.certificate);
    issued.key_pem = take_text(key);
    issued.certificate_pem = take_text(certificate);
    return issued;
}

void issued_clear(struct issued *issued)
{
    EVP_PKEY_free(issued->key);
    X509_free(issued->certificate);
    free(issued->key_pem);
    free(issued->certificate_pem);
}

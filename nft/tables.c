/* What is done to the tables in one go, without a keeper. */
#include "nft/tables.h"

#include "nft/ruleset.h"
#include "nft/socket.h"

#include <linux/netfilter.h>

const uint8_t TABLE_FAMILIES[TABLE_COUNT] = {NFPROTO_INET, NFPROTO_IPV4, NFPROTO_IPV6};

int tables_delete(struct mnl_socket *socket)
{
    int count = 0, failure = 0;
    for (int i = 0; i < TABLE_COUNT; i++) {
        struct batch batch;
        batch_begin(&batch, TABLE_FAMILIES[i]);
        batch_delete_table(&batch);
        int result = batch_commit(&batch, socket);
        count += result >= 0;
        if (result < 0 && !nft_is_missing(result))
            failure = result;
    }
    return failure ? failure : count;
}

int nft_clean_up(struct error *error)
{
    struct mnl_socket *socket;
    int result = nft_socket_open(&socket, -1);
    if (result >= 0)
        result = tables_delete(socket);
    nft_socket_close(socket);
    if (nft_is_missing(result))
        return 0;
    return result < 0 ? nft_explain(error, result) : result;
}

int nft_rehearse(struct error *error)
{
    struct mnl_socket *socket;
    int result = nft_socket_open(&socket, -1);
    if (result >= 0) {
        struct batch batch;
        batch_begin(&batch, NFPROTO_INET);
        batch_discard_table(&batch);
        batch_add_table(&batch, false);
        ruleset_add_redirect(&batch, &(struct plan){0});
        result = batch_rehearse(&batch, socket);
    }
    nft_socket_close(socket);
    return result < 0 ? nft_explain(error, result) : 0;
}

/* What marks the SYN with which a peer checks the path to a VIP: paths/ sends it, nft/ knows it. */
#pragma once

enum {
    /* Neither the kernel nor masquerading gives a client such a port, so no check meets a flow. */
    PATH_CHECK_FIRST_PORT = 512,
    PATH_CHECK_PORTS = 512,
    PATH_CHECK_SEQUENCE = 0x63706c62, /* "cplb" */
};

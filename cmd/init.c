/* A starting spec, with what to set in the distribution as comments. */
#include "base/cleanup.h"
#include "base/random.h"
#include "cmd/command.h"
#include "cmd/distribution.h"
#include "cmd/rancher_config.h"
#include "spec/preamble.h"

#include <stdio.h>
#include <string.h>

enum { PASSWORD_LENGTH = 8 };

struct draft {
    const struct recipe *recipe;
    const struct prefix *vips; /* the first is the one that nodes are told to use */
    size_t vip_count;
    char password[PASSWORD_LENGTH + 1];
    unsigned vrid;
};

struct recipe {
    void (*advise)(FILE *out, const struct draft *draft);
    const char *node_address; /* the settings that give a node its own, if only IPv6 needs them */
    const char *kubeconfig, *extra_ports;
    const char *why_proxy_moves;
};

/* A line with all the VIPs, as a certificate has them. */
static void write_sans(FILE *out, const char *start, const struct draft *draft, const char *end)
{
    fprintf(out, "%s[", start);
    for (size_t i = 0; i < draft->vip_count; i++)
        fprintf(out, "%s\"%s\"", i ? ", " : "", IP_TEXT(&draft->vips[i].ip));
    fprintf(out, "]%s\n", end);
}

static void advise_k0s(FILE *out, const struct draft *draft)
{
    fprintf(out,
            "# In k0s's own file, or under spec.k0s.config in k0sctl's, set:\n"
            "#   spec:\n"
            "#     api:\n"
            "#       externalAddress: \"%s\"\n",
            IP_TEXT(&draft->vips[0].ip));
    write_sans(out, "#       sans: ", draft, "");
    fputs("# Start each controller with --disable-components=endpoint-reconciler. With k0sctl,\n"
          "# put that in installFlags, and give each controller its privateAddress.\n"
          "# With nodeLocalLoadBalancing, set only sans: k0s then refuses externalAddress.\n",
          out);
}

static void advise_kubeadm(FILE *out, const struct draft *draft)
{
    const struct endpoint api = {draft->vips[0].ip, DEFAULT_API_PORT};
    fprintf(out,
            "# Start cplb on every controller, then on the first:\n"
            "#   kubeadm init --control-plane-endpoint '%s' --upload-certs",
            ENDPOINT_TEXT(&api));
    for (size_t i = 1; i < draft->vip_count; i++)
        fprintf(out, "%s%s", i == 1 ? " --apiserver-cert-extra-sans " : ",",
                IP_TEXT(&draft->vips[i].ip));
    fputc('\n', out);
}

static void advise_rancher(FILE *out, const struct draft *draft, const char *name, uint16_t port)
{
    const struct endpoint join = {draft->vips[0].ip, port};
    fprintf(out, "# In /etc/rancher/%s/config.yaml, set on every server:\n", name);
    write_sans(out, "#   tls-san: ", draft, "");
    fprintf(out,
            "# and on every node but the first server:\n"
            "#   server: \"https://%s\"\n"
            "# Set each server's node-ip to its own addresses, or the VIP may be taken for one.\n",
            ENDPOINT_TEXT(&join));
}

static void advise_k3s(FILE *out, const struct draft *draft)
{
    advise_rancher(out, draft, "k3s", DEFAULT_API_PORT);
    fputs("# Without an external datastore, the first server needs cluster-init: true.\n", out);
}

static void advise_rke2(FILE *out, const struct draft *draft)
{
    advise_rancher(out, draft, "rke2", RKE2_SUPERVISOR_PORT);
}

static void advise_any(FILE *out, const struct draft *draft)
{
    fputs("# The API servers' certificates must name", out);
    for (size_t i = 0; i < draft->vip_count; i++)
        fprintf(out, "%s %s", i ? "," : "", IP_TEXT(&draft->vips[i].ip));
    fputs(".\n# `cplb init --for k0s|kubeadm|k3s|rke2` fits the spec to a distribution.\n", out);
}

static const struct recipe recipes[DISTRIBUTION_COUNT] = {
    [K0S] = {advise_k0s, "spec.api.address and spec.storage.etcd.peerAddress",
             "/var/lib/k0s/pki/admin.conf", "[8132, 9443] # konnectivity and the join API"},
    [KUBEADM] = {advise_kubeadm,
                 "advertiseAddress (--apiserver-advertise-address) and the kubelet's --node-ip",
                 "/etc/kubernetes/admin.conf"},
    [K3S] = {advise_k3s, .kubeconfig = "/etc/rancher/k3s/k3s.yaml",
             .why_proxy_moves = "k3s has 6444"},
    [RKE2] = {advise_rke2, .kubeconfig = "/etc/rancher/rke2/rke2.yaml",
              .extra_ports = "[9345] # through which nodes join",
              .why_proxy_moves = "RKE2 has 6444 on etcd-only servers"},
};
static const struct recipe any_distribution = {advise_any, "the node's address"};

static size_t count_family(const struct draft *draft, int family)
{
    size_t count = 0;
    for (size_t i = 0; i < draft->vip_count; i++)
        count += draft->vips[i].ip.family == family;
    return count;
}

static void write_advice(FILE *out, const struct draft *draft)
{
    fputs("# Copy this one file to every controller: its password and virtualRouterID are random.\n"
          "#\n",
          out);
    draft->recipe->advise(out, draft);
    if (draft->recipe->node_address && count_family(draft, AF_INET) == 0)
        fprintf(out,
                "# Without IPv4, the holder's first address is the VIP, so on each controller set\n"
                "# %s to its own.\n",
                draft->recipe->node_address);
}

/* An instance has one family. */
static void write_instance(FILE *out, const struct draft *draft, int family)
{
    if (count_family(draft, family) == 0)
        return;
    fputs("          - virtualIPs: [", out);
    for (size_t i = 0, written = 0; i < draft->vip_count; i++)
        if (draft->vips[i].ip.family == family)
            fprintf(out, "%s\"%s\"", written++ ? ", " : "", PREFIX_TEXT(&draft->vips[i]));
    fprintf(out,
            "]\n"
            "            authPass: \"%s\"\n"
            "            virtualRouterID: %u # no other cluster on this network may use it\n"
            "            # interface: eth0 # default: that of the default route\n"
            "            # unicastPeers: [] # every controller's address, where multicast is "
            "filtered\n",
            draft->password, draft->vrid);
}

static void write_cluster(FILE *out, const struct draft *draft)
{
    fputs(PREAMBLE_CLUSTER_CONFIG, out);
    if (draft->recipe == &any_distribution)
        write_sans(out, "  api:\n    sans: ", draft, " # should k0s read this file");
    fputs(PREAMBLE_KEEPALIVED, out);
    if (draft->recipe->why_proxy_moves)
        fprintf(out, "        userSpaceProxyBindPort: %d # %s\n", SPARE_PROXY_PORT,
                draft->recipe->why_proxy_moves);
    fputs("        vrrpInstances:\n", out);
    write_instance(out, draft, AF_INET);
    write_instance(out, draft, AF_INET6);
}

/* k0s reads the first document and refuses keys that it does not know, hence a second. */
static void write_own_block(FILE *out, const struct recipe *recipe)
{
    fputs("---\ncplb:\n  enabled: true\n"
          "  spread: true # each controller serves its own API server's clients\n",
          out);
    if (recipe->extra_ports)
        fprintf(out, "  extraPorts: %s\n", recipe->extra_ports);
    if (recipe->kubeconfig)
        fprintf(out, "  discovery:\n    kubeconfig: %s\n", recipe->kubeconfig);
    fputs("  # backends: [] # the API servers' addresses, until Kubernetes itself is asked\n", out);
}

/* NULL without memory. */
static char *write_spec(const struct draft *draft)
{
    char *text = NULL;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    if (!out)
        return NULL;
    write_advice(out, draft);
    write_cluster(out, draft);
    write_own_block(out, draft->recipe);
    bool failed = ferror(out);
    if (fclose(out) == 0 && !failed)
        return text;
    free(text);
    return NULL;
}

static const struct recipe *find_installed(void)
{
    const struct recipe *found = &any_distribution;
    for (enum distribution_id each = 0; each < DISTRIBUTION_COUNT; each++) {
        if (!distribution_is_installed(each))
            continue;
        if (found != &any_distribution) {
            fprintf(stderr,
                    "cplb: warning: this host has both %s and %s, so the spec is fitted to "
                    "neither; choose with --for\n",
                    distribution_names[found - recipes], distribution_names[each]);
            return &any_distribution;
        }
        found = &recipes[each];
    }
    /* cplb is set up before the cluster, so this is common, and the comments go into a file. */
    if (found == &any_distribution)
        fputs("cplb: warning: k0s, kubeadm, k3s and rke2 were not found here, so the spec is "
              "fitted to none; choose with --for\n",
              stderr);
    return found;
}

static const struct recipe *find_named(const char *name)
{
    for (enum distribution_id each = 0; each < DISTRIBUTION_COUNT; each++)
        if (strcasecmp(name, distribution_names[each]) == 0)
            return &recipes[each];
    return NULL;
}

static int make_password(char password[PASSWORD_LENGTH + 1])
{
    /* 32 letters, so that a byte picks one without bias. */
    static const char alphabet[] = "abcdefghijkmnpqrstuvwxyz23456789";
    if (getentropy(password, PASSWORD_LENGTH) < 0)
        return -errno;
    for (size_t i = 0; i < PASSWORD_LENGTH; i++)
        password[i] = alphabet[(uint8_t)password[i] % (sizeof alphabet - 1)];
    password[PASSWORD_LENGTH] = 0;
    return 0;
}

/* What makes a good VIP is the reader's to say. */
static int try_draft(const struct draft *draft)
{
    AUTO_FREE char *text = write_spec(draft);
    AUTO_SPEC struct spec *spec = NULL;
    AUTO_FREE char *report = NULL;
    if (!text)
        return -ENOMEM;
    int result = spec_parse(&spec, SPEC_CONTROLLER,
                            &(struct spec_source){"init", text, strlen(text)}, 1, NULL, &report);
    return result == 0 && spec->warning_count > 0 ? -EINVAL : result;
}

/* Adds the next of `draft->vips`. Returns an exit code. */
static int add_vip(struct draft *draft, const struct arguments *arguments)
{
    const struct prefix *vip = &draft->vips[draft->vip_count];
    for (size_t i = 0; i < draft->vip_count; i++)
        if (ip_equal(&draft->vips[i].ip, &vip->ip))
            return command_misuse(arguments, "--vip: %s is given twice", IP_TEXT(&vip->ip));
    if (count_family(draft, vip->ip.family) == MAX_VIRTUAL_IPS)
        return command_misuse(arguments, "--vip: there can be at most %d of one family",
                              MAX_VIRTUAL_IPS);
    draft->vip_count++;
    int result = try_draft(draft);
    if (result == -ENOMEM)
        return command_fail("out of memory");
    if (result < 0)
        return command_misuse(arguments,
                              "--vip: %s cannot be a VIP; give a free host address in the "
                              "controllers' subnet, with that subnet's prefix length",
                              PREFIX_TEXT(vip));
    return EXIT_SUCCESS;
}

static int init(const struct arguments *arguments)
{
    struct prefix vips[ARRAY_SIZE(arguments->vips)];
    struct draft draft = {.vips = vips};
    struct error error;
    for (size_t i = 0; i < arguments->vip_count; i++)
        if (prefix_parse(&vips[i], arguments->vips[i], &error) < 0)
            return command_misuse(arguments, "--vip: %s", error.message);
    draft.recipe = arguments->distribution ? find_named(arguments->distribution) : find_installed();
    if (!draft.recipe)
        return command_misuse(arguments,
                              "--for: \"%s\" is not known; say k0s, kubeadm, k3s or rke2",
                              arguments->distribution);
    int result = make_password(draft.password);
    if (result < 0)
        return command_fail("cannot make a password: %s", strerror(-result));
    struct rng rng = rng_from_system();
    draft.vrid = FIRST_CHOSEN_VRID + rng_below(&rng, UINT8_MAX + 1 - FIRST_CHOSEN_VRID);

    while (draft.vip_count < arguments->vip_count) {
        int code = add_vip(&draft, arguments);
        if (code != EXIT_SUCCESS)
            return code;
    }
    AUTO_FREE char *text = write_spec(&draft);
    if (!text)
        return command_fail("out of memory");
    fputs(text, stdout);
    return EXIT_SUCCESS;
}

const struct command init_command = {
    .name = "init",
    .usage = "--vip CIDR [--vip CIDR]... [--for k0s|kubeadm|k3s|rke2]",
    .summary = "Print a starting spec with a random password and VRID",
    .details =
        "Run it once, and copy the result to every controller. Its comments say what to set\n"
        "in the distribution, which by default is the one that is installed here.",
    .examples = "cplb init --vip 192.0.2.100/24 > /etc/cplb/cplb.yaml\n"
                "cplb init --vip 2001:db8::100/64 --for kubeadm\n"
                "cplb init --vip 192.0.2.100/24 --vip 2001:db8::100/64\n",
    .flags = FLAG_VIP | FLAG_FOR,
    .required = FLAG_VIP,
    .run = init,
};

/* Other programs in this network namespace that manage one of the VIPs. */
#include "cmd/doctor/exam.h"

#include "base/file.h"

#include <ctype.h>
#include <dirent.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { MAX_TEXT_SIZE = 1 << 20 };

struct text {
    char *bytes; /* NULL if it could not be read; else with a final NUL */
    size_t size;
};

struct process {
    const char *pid;
    struct text arguments;
};

static struct text read_text(const char *path)
{
    struct text text = {0};
    struct stat status;
    if (stat(path, &status) == 0 && S_ISREG(status.st_mode))
        file_read(&text.bytes, &text.size, path, MAX_TEXT_SIZE, NULL);
    return text;
}

static struct text read_of(const char *pid, const char *name)
{
    return read_text(PHRASE("/proc/%s/%s", pid, name));
}

/* One in a pod or another namespace has its own interfaces to manage. */
static bool shares_our_network(const char *pid)
{
    struct stat ours, theirs;
    return stat("/proc/self/ns/net", &ours) == 0 &&
           stat(PHRASE("/proc/%s/ns/net", pid), &theirs) == 0 && ours.st_ino == theirs.st_ino;
}

/* The value of `flag` as "flag value" or "flag=value", or NULL. */
static const char *option_of(const struct process *process, const char *flag)
{
    const char *word = process->arguments.bytes, *end = word + process->arguments.size;
    size_t length = strlen(flag);
    for (; word < end; word += strlen(word) + 1)
        if (strncmp(word, flag, length) == 0 && (word[length] == '=' || !word[length]))
            return MIN(word + length + 1, end);
    return NULL;
}

/* Takes the text apart at whatever cannot be in an address, and frees it. */
static bool find_vip(const struct spec *spec, struct text text, struct ip *vip)
{
    bool found = false;
    for (size_t at = 0; at < text.size && !found;) {
        char *word = text.bytes + at;
        size_t length = strspn(word, "0123456789abcdefABCDEF.:");
        word[length] = 0;
        found = ip_parse(vip, word) == 0 && spec_has_vip(spec, vip);
        at += length + 1;
    }
    free(text.bytes);
    return found;
}

static struct text without_comments(struct text text)
{
    bool in_comment = false;
    for (size_t i = 0; i < text.size; i++) {
        char c = text.bytes[i];
        in_comment = c != '\n' && (in_comment || c == '#' || c == '!');
        text.bytes[i] = in_comment ? ' ' : c;
    }
    return text;
}

static void examine_keepalived(struct exam *exam, const struct process *process)
{
    const char *path = option_of(process, "-f");
    path = path ? path : option_of(process, "--use-file");
    path = path ? path : "/etc/keepalived/keepalived.conf";
    struct text text = without_comments(
        read_of(process->pid, PHRASE("%s/%s", path[0] == '/' ? "root" : "cwd", path)));
    bool complete = text.bytes && !strstr(text.bytes, "include");

    struct ip vip;
    if (!find_vip(exam->spec, text, &vip)) {
        if (!complete)
            exam_find(
                exam, WARNING, "rival",
                PHRASE("keepalived runs here, and %s does not show for which addresses", path),
                "make sure that it does not manage cplb's VIP");
    } else if (strstr(path, "/k0s/")) {
        exam_find(exam, PROBLEM, "rival",
                  PHRASE("k0s's own balancer runs keepalived for the VIP %s", IP_TEXT(&vip)),
                  "set controlPlaneLoadBalancing.enabled to false and cplb.enabled to true, then "
                  "restart k0s");
    } else {
        exam_find(exam, PROBLEM, "rival",
                  PHRASE("keepalived runs here for the VIP %s, from %s", IP_TEXT(&vip), path),
                  "systemctl disable --now keepalived");
    }
}

static void examine_kube_vip(struct exam *exam, const struct process *process)
{
    struct ip vip;
    if (find_vip(exam->spec, read_of(process->pid, "environ"), &vip) ||
        find_vip(exam->spec, read_of(process->pid, "cmdline"), &vip))
        exam_find(exam, PROBLEM, "rival",
                  PHRASE("kube-vip runs here for the VIP %s", IP_TEXT(&vip)),
                  "remove /etc/kubernetes/manifests/kube-vip.yaml, or delete its DaemonSet");
}

static void examine_k0s(struct exam *exam, const struct process *process)
{
    if (!option_of(process, "controller"))
        return;
    exam->k0s_publishes_servers |=
        memmem(process->arguments.bytes, process->arguments.size, "endpoint-reconciler",
               strlen("endpoint-reconciler")) != NULL;
    if (exam->spec->k0s_balancer_enabled)
        exam_find(exam, WARNING, "rival",
                  "k0s runs here, and this spec would start its own balancer too",
                  "set controlPlaneLoadBalancing.enabled to false and cplb.enabled to true");
}

static void examine_process(struct exam *exam, const char *pid)
{
    static const struct {
        const char *name;
        void (*examine)(struct exam *exam, const struct process *process);
    } programs[] = {
        {"keepalived\n", examine_keepalived},
        {"kube-vip\n", examine_kube_vip},
        {"k0s\n", examine_k0s},
    };
    struct text name = read_of(pid, "comm");
    for (size_t i = 0; name.bytes && i < ARRAY_SIZE(programs); i++) {
        if (strcmp(name.bytes, programs[i].name) != 0 || !shares_our_network(pid))
            continue;
        struct process process = {pid, read_of(pid, "cmdline")};
        if (process.arguments.size > 0)
            programs[i].examine(exam, &process);
        free(process.arguments.bytes);
    }
    free(name.bytes);
}

void examine_rivals(struct exam *exam)
{
    DIR *processes = opendir("/proc");
    if (!processes) {
        exam_find(exam, SKIPPED, "rival", "the processes cannot be listed", "mount /proc");
        return;
    }
    for (struct dirent *entry; (entry = readdir(processes));)
        if (isdigit((unsigned char)entry->d_name[0]))
            examine_process(exam, entry->d_name);
    closedir(processes);
}

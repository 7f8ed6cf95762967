/* Everything that the daemon's thread can do to a proxy, while clients keep its workers busy. */
#include "base/random.h"
#include "tests/proxy/pattern.h"
#include "tests/proxy/rig.h"

#include <pthread.h>

enum { SERVERS = 3, CLIENTS = 4, CHANGES = 200 };

struct scene {
    struct rig rig;
    struct endpoint address;
    struct server servers[SERVERS];
    atomic_bool stopping;
    atomic_long served;
};

static void *echo(void *context)
{
    int fd = (int)(intptr_t)context; // NOLINT(performance-no-int-to-ptr)
    char bytes[16384];
    ssize_t size;
    while ((size = recv(fd, bytes, sizeof(bytes), 0)) > 0)
        send(fd, bytes, size, 0);
    close(fd);
    return NULL;
}

static void *serve(void *context)
{
    const struct server *server = context;
    pthread_t threads[4 * CLIENTS];
    size_t count = 0;
    int fd;
    while ((fd = accept(server->fd, NULL, NULL)) >= 0) {
        pthread_t *thread = &threads[count++ % ARRAY_SIZE(threads)];
        if (count > ARRAY_SIZE(threads))
            pthread_join(*thread, NULL);
        pthread_create(thread, NULL, echo, (void *)(intptr_t)fd); // NOLINT(performance-*)
    }
    for (size_t i = 0; i < MIN(count, ARRAY_SIZE(threads)); i++)
        pthread_join(threads[i], NULL);
    return NULL;
}

static void *make_requests(void *context)
{
    struct scene *scene = context;
    struct rng rng = rng_from_system();
    while (!scene->stopping) {
        int client = client_connect_to(&scene->address);
        for (size_t at = 0; at < 3; at++) {
            size_t size = 1 + rng_below(&rng, at == 1 ? 150000 : 2000);
            put_pattern(client, at, size);
            expect_pattern(client, at, size);
        }
        shutdown(client, SHUT_WR);
        expect_end(client);
        close(client);
        scene->served++;
    }
    return NULL;
}

static void change_something(struct scene *scene, struct rng *rng)
{
    struct rig *rig = &scene->rig;
    size_t first = rng_below(rng, SERVERS);
    rig_route(rig, scene->servers + first, 1 + rng_below(rng, SERVERS - first));
    switch (rng_below(rng, 10)) {
    case 0:
        rig->settings.balance.workers = 1 + rng_below(rng, 4);
        rig->settings.balance.algorithm = rng_below(rng, 2);
        rig_configure(rig);
        break;
    case 1:
        rig_pause(rig);
        proxy_resume(rig->proxy);
        break;
    case 2:
        json_decref(proxy_describe_connections(rig->proxy));
        break;
    case 3:
        proxy_set_tunnel(rig->proxy, NULL);
        break;
    default:
        ck_assert_int_eq(rig_figure(rig, "failed"), 0);
    }
}

START_TEST(routes_and_workers_change_under_load_without_a_wrong_byte)
{
    struct scene scene = {.address = endpoint_of("127.0.0.100:6444")};
    struct rig *rig = &scene.rig;
    rig_init(rig);
    rig->settings.listen = scene.address;
    rig->settings.virtual_ips = &scene.address.ip;
    rig->settings.virtual_ip_count = 1;
    rig->settings.balance.workers = 3;
    rig_start(rig);

    pthread_t servers[SERVERS], clients[CLIENTS];
    for (size_t i = 0; i < SERVERS; i++) {
        scene.servers[i] = server_open("127.0.0.1");
        pthread_create(&servers[i], NULL, serve, &scene.servers[i]);
    }
    rig_route(rig, scene.servers, SERVERS);
    for (size_t i = 0; i < CLIENTS; i++)
        pthread_create(&clients[i], NULL, make_requests, &scene);

    struct rng rng = {.state = 1};
    for (long i = 0; i < CHANGES; i++) {
        change_something(&scene, &rng);
        long before = scene.served;
        rig_await(rig, scene.served > before);
    }
    scene.stopping = true;
    for (size_t i = 0; i < CLIENTS; i++)
        pthread_join(clients[i], NULL);
    rig_await(rig, rig_figure(rig, "connections") == 0);
    ck_assert_int_eq(rig_figure(rig, "accepted"), scene.served);
    ck_assert_int_eq(rig->flows_opened, scene.served);
    ck_assert_int_eq(rig_figure(rig, "bytesFromClients"), rig_figure(rig, "bytesToClients"));

    for (size_t i = 0; i < SERVERS; i++) {
        shutdown(scene.servers[i].fd, SHUT_RD);
        pthread_join(servers[i], NULL);
    }
    rig_stop(rig);
}

void add_tests(TCase *tests)
{
    tcase_add_test(tests, routes_and_workers_change_under_load_without_a_wrong_byte);
}

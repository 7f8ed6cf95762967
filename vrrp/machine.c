#include "vrrp/machine.h"

#include "vrrp/advert.h"

const char *role_name(enum role role)
{
    return role == ROLE_MASTER ? "master" : role == ROLE_BACKUP ? "backup" : "fault";
}

static msec_t skew(const struct machine *machine)
{
    msec_t unit = machine->version == 2 ? SECONDS(1) : machine->master_interval;

    return (256 - machine->priority) * unit / 256;
}

msec_t machine_down_interval(const struct machine *machine)
{
    return 3 * machine->master_interval + skew(machine);
}

bool machine_is_outranked(const struct machine *machine, const struct ip *source, uint8_t priority)
{
    if (priority != machine->priority)
        return priority > machine->priority;
    return ip_compare(source, &machine->address) > 0;
}

void machine_configure(struct machine *machine, const struct instance_settings *settings,
                       msec_t now)
{
    machine->version = settings->version;
    machine->priority = settings->priority;
    machine->preempt = settings->preempt;
    machine->interval = settings->advert_interval;
    if (machine->role != ROLE_BACKUP || machine->version == 2)
        machine->master_interval = machine->interval;
    if (machine->role == ROLE_MASTER)
        machine->deadline = MIN(machine->deadline, now + machine->interval);
}

/* The RFC starts priority 255 as master since it owns the address. No node owns a VIP here. */
void machine_start(struct machine *machine, const struct ip *address, msec_t now)
{
    machine->address = *address;
    machine->master_interval = machine->interval;
    machine_follow(machine, now);
}

void machine_stop(struct machine *machine)
{
    machine->role = ROLE_FAULT;
    machine->deadline = NEVER;
}

void machine_claim(struct machine *machine, msec_t now)
{
    machine->role = ROLE_MASTER;
    machine->master_interval = machine->interval;
    machine->deadline = now + machine->interval;
}

void machine_follow(struct machine *machine, msec_t now)
{
    machine->role = ROLE_BACKUP;
    machine->deadline = now + machine_down_interval(machine);
}

enum machine_action machine_on_advert(struct machine *machine, const struct ip *source,
                                      uint8_t priority, msec_t interval, msec_t now)
{
    switch (machine->role) {
    case ROLE_FAULT:
        return MACHINE_NOTHING;
    case ROLE_BACKUP:
        if (priority == PRIORITY_RESIGN) {
            machine->deadline = now + skew(machine);
            return MACHINE_NOTHING;
        }
        if (machine->preempt && priority < machine->priority)
            return MACHINE_NOTHING;
        break;
    case ROLE_MASTER:
        if (priority == PRIORITY_RESIGN) {
            machine->deadline = now + machine->interval;
            return MACHINE_ADVERTISE;
        }
        if (!machine_is_outranked(machine, source, priority))
            return MACHINE_DEFEND;
        break;
    }
    machine->master_interval = interval;
    machine_follow(machine, now);
    return MACHINE_FOLLOW;
}

enum machine_action machine_on_timer(struct machine *machine, msec_t now)
{
    if (machine->role == ROLE_FAULT || now < machine->deadline)
        return MACHINE_NOTHING;

    bool was_master = machine->role == ROLE_MASTER;
    machine_claim(machine, now);
    return was_master ? MACHINE_ADVERTISE : MACHINE_CLAIM;
}

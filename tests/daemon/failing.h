/* Makes one chosen allocation or system call fail, on whichever thread makes it. */
#pragma once

/* Fails the call that comes after `skip` others. */
void failing_arm(long skip);
/* The name of the function that was failed, or NULL if there were not that many calls. */
const char *failing_disarm(void);

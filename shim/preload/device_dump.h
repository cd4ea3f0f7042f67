/* Arms the driver's GPU core dumps, for GPUSHIM_DEVICE_DUMP=on. */
#pragma once

/* Before the first real cuInit. */
void device_dump_arm(void);

/* Before a context ends or the program exits: gives the driver time to dump a fault that no call has
 * returned. */
void device_dump_linger(void);

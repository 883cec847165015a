/* A Modbus TCP server on libmodbus, on 127.0.0.1:PORT. Each unit has 32 coils and 32 holding registers.
 * Standard input sets them, a line at a time: UNIT c|h ADDRESS WORD...
 * Standard output has a line for each request: SECONDS UNIT FUNCTION ADDRESS and the rest of it in hex. */
#include <modbus/modbus.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#define MOST 512
static modbus_mapping_t *units[256];

static void set(char *line) {
    modbus_mapping_t *unit = units[atoi(strtok(line, " "))];
    char table = *strtok(NULL, " ");
    int address = atoi(strtok(NULL, " "));
    for (char *word; (word = strtok(NULL, " ")); address++) {
        if (table == 'c') unit->tab_bits[address] = atoi(word);
        else unit->tab_registers[address] = atoi(word);
    }
}

static void take_input(void) {
    static char text[1 << 17];
    static size_t held;
    ssize_t more = read(0, text + held, sizeof text - held);
    if (more <= 0) exit(0);
    char *line = text, *last = text + held + more;
    for (char *end; (end = memchr(line, '\n', last - line)); line = end + 1) {
        *end = 0;
        set(line);
    }
    memmove(text, line, held = last - line);
}

static int answer(modbus_t *context, int connection) {
    uint8_t request[MODBUS_TCP_MAX_ADU_LENGTH];
    struct timespec now;
    modbus_set_socket(context, connection);
    int length = modbus_receive(context, request);
    if (length < 10) return 0;
    clock_gettime(CLOCK_MONOTONIC, &now);
    printf("%ld.%09ld %d %d %d ", now.tv_sec, now.tv_nsec, request[6], request[7], request[8] << 8 | request[9]);
    for (int at = 10; at < length; at++) printf("%02x", request[at]);
    putchar('\n');
    return modbus_reply(context, request, length, units[request[6]]) > 0;
}

int main(int count, char **arguments) {
    signal(SIGPIPE, SIG_IGN);
    for (int unit = 0; unit < 256; unit++) units[unit] = modbus_mapping_new(32, 32, 32, 32);
    modbus_t *context = modbus_new_tcp("127.0.0.1", atoi(arguments[1]));
    struct pollfd watched[MOST] = {{0, POLLIN}, {modbus_tcp_listen(context, MOST), POLLIN}};
    if (watched[1].fd < 0) return 1;
    puts("ready");
    for (int used = 2; fflush(stdout) == 0;) {
        if (poll(watched, used, -1) < 0) continue;
        if (watched[0].revents) take_input();
        for (int at = used - 1; at >= 2; at--) {
            if (watched[at].revents && !answer(context, watched[at].fd)) {
                close(watched[at].fd);
                watched[at] = watched[--used];
            }
        }
        if (watched[1].revents && used < MOST) watched[used++] = (struct pollfd){accept(watched[1].fd, 0, 0), POLLIN};
    }
}

/* Holds a pod's namespaces open. */
#include <signal.h>
#include <unistd.h>

static void leave(int signal_number) { _exit(0); }

int main(int argc, char **argv) {
    if (argc > 1) return 0; /* kubeadm's upgrade runs "pause -v" as a Job, to check the cluster's health */
    signal(SIGCHLD, SIG_IGN);
    signal(SIGTERM, leave);
    signal(SIGINT, leave);
    for (;;) pause();
}

/* Stands for the driver's first-level trap handler, which enters the one that a runtime installed.
 * The registers that pass between them are listed in ROCr's trap_handler.s. */
#include "internal.h"

enum { ABORT = 2, BREAKPOINT = 3, DEBUGGER_BIT = 23, PACKET_BITS = 25 };
enum { EXCEPTION_SHIFT = 10, EXCEPTIONS = 63 }; /* in the data of a handler's interrupt */

bool trap_is_handling(const rukh_wave *wave) {
  return (wave->next ? wave->next->mode : wave->mode) & RUKH_IN_TRAP_HANDLER;
}

static void set_temporaries(const group_slot *s, rukh_wave *wave, uint32_t id) {
  const rukh_dispatch *d = s->job->dispatch;
  const rukh_traps *traps = d->traps;
  uint32_t *ttmp = wave->scalars + RUKH_TTMP0, scc = wave->scalars[RUKH_SCC] != 0;
  uint32_t debugger = traps->debugger << DEBUGGER_BIT, packet = d->packet_slot % (1 << PACKET_BITS);
  memcpy(ttmp, &wave->next->pc, 8);
  memcpy(ttmp + 14, &traps->memory, 8);
  if (traps->layout == RUKH_TRAPS_GFX12) { /* the workgroup's id is there from the start */
    ttmp[1] |= id << 28;
    ttmp[11] = debugger;
    ttmp[12] = scc << 9;
    return;
  }
  ttmp[1] |= id << 16;
  memcpy(ttmp + 8, s->id, sizeof s->id);
  ttmp[12] = scc;
  if (traps->layout == RUKH_TRAPS_GFX940) {
    ttmp[11] = packet << 6 | wave->index;
    ttmp[13] = debugger;
  } else {
    ttmp[6] = packet;
    ttmp[11] = debugger | wave->index;
  }
}

bool trap_enter(worker *w) {
  rukh_wave *wave = w->wave;
  const rukh_dispatch *d = w->slot->job->dispatch;
  uint32_t id = wave->scalars[RUKH_TRAP_REQUEST];
  if (!d->traps || !d->traps->handler || trap_is_handling(wave)) {
    if (id == BREAKPOINT && !(d->traps && d->traps->debugger))
      wave->next++;
    else
      wave_fail(w, RUKH_TRAP, (rukh_fault){0});
    return false;
  }
  if (id == ABORT) { /* an older handler tells the runtime by itself, which may cancel the job */
    pthread_mutex_lock(&w->engine->lock);
    w->slot->job->abort = wave_place(w, (rukh_fault){0});
    pthread_mutex_unlock(&w->engine->lock);
  }
  set_temporaries(w->slot, wave, id);
  wave->scalars[RUKH_HALTED] = 0;
  w->slot->traps[wave->index] = (trap){.pc = wave->next->pc};
  wave->pc = d->traps->handler;
  wave->mode = wave->next->mode | RUKH_IN_TRAP_HANDLER;
  return true;
}

/* An interrupt waits for the handler's end, so that a trap is described before a runtime hears. */
void trap_interrupt(worker *w) {
  trap *t = &w->slot->traps[w->wave->index];
  t->interrupts = true;
  t->message = w->wave->scalars[RUKH_TRAP_REQUEST];
}

bool trap_leave(worker *w) {
  rukh_wave *wave = w->wave;
  rukh_dispatch *d = w->slot->job->dispatch;
  if (!trap_is_handling(wave)) {
    wave_fail(w, RUKH_ILLEGAL_INSTRUCTION, (rukh_fault){0});
    return false;
  }
  trap *t = &w->slot->traps[wave->index];
  t->returned = true;
  if (wave->scalars[RUKH_HALTED] || t->message >> EXCEPTION_SHIFT & EXCEPTIONS) {
    wave_fail(w, RUKH_TRAP, (rukh_fault){0});
    return false;
  }
  if (t->interrupts && d->interrupt) d->interrupt(d, t->message);
  memcpy(&wave->pc, &wave->scalars[RUKH_TRAP_REQUEST], 8);
  wave->mode = wave->next->mode & ~RUKH_IN_TRAP_HANDLER;
  return true;
}

rukh_fault trap_blame(const worker *w, rukh_fault in_handler) {
  const trap *t = &w->slot->traps[w->wave->index];
  rukh_fault fault = in_handler;
  fault.pc = t->pc;
  fault.address = t->returned ? 0 : in_handler.pc;
  fault.exceptions = t->message >> EXCEPTION_SHIFT & EXCEPTIONS;
  return fault;
}

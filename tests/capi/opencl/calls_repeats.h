/* The cases of calls.c about launches that have been made before, which the stub makes by itself.
 */

static volatile int *gate_flag;

/* Keeps the queue busy until `let_go`, with a launch that is itself a repeat. */
static void hold_up(cl_command_queue where) {
  gate_flag = gate_flag ?: clSVMAlloc(context, CL_MEM_SVM_FINE_GRAIN_BUFFER, 4, 0);
  cl_kernel kernel = MADE(clCreateKernel, common(), "await");
  OK(clSetKernelArgSVMPointer(kernel, 0, (void *)gate_flag));
  *gate_flag = 1;
  OK(clReleaseEvent(launch(where, kernel, 1, NULL)) || clFinish(where));
  *gate_flag = 0;
  OK(clReleaseEvent(launch(where, kernel, 1, NULL)) || clReleaseKernel(kernel));
}

static void let_go(void) { *gate_flag = 1; }

static long sleeps(void) {
  struct rusage usage;
  getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_nvcsw;
}

static void repeats_make_no_calls(void) {
  cl_command_queue own = new_queue(CL_QUEUE_PROFILING_ENABLE);
  cl_mem data = counting();
  cl_kernel kernel = scale(data, 1);
  hold_up(own);
  cl_event last = launch(own, kernel, N, NULL);
  long before = sleeps();
  for (int n = 0; n < 100; n++) {
    cl_event next = launch(own, kernel, N, last);
    OK(clReleaseEvent(last) || clFlush(own));
    last = next;
  }
  let_go();
  OK(clWaitForEvents(1, &last));
  for (int n = 0; n < 100; n++) {
    OK(clEnqueueReadBuffer(own, data, CL_TRUE, 4 * n, 4, got, 1, &last, NULL) || clFinish(own));
    GIVES(102 * n, *got);
  }
  REQUIRE(sleeps() - before < 40);
}

static void repeats(void) {
  cl_command_queue own = new_queue(0);
  cl_mem data = counting(), other = counting();
  cl_kernel kernel = on(common(), "mirror", data);
  /* More shapes than the stub keeps, and sizes of local memory that move the second area. */
  for (int round = 0; round < 36; round++) {
    size_t group = 2 << round / 2 % 6, pad = 4 << round / 2 % 3;
    OK(clSetKernelArg(kernel, 0, sizeof data, round % 2 ? &other : &data));
    OK(clSetKernelArg(kernel, 1, pad, NULL) || clSetKernelArg(kernel, 2, 4 * group, NULL));
    OK(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, SIZES(N), &group, UNORDERED));
  }
  EACH(fetch(data), n ^ 1 ^ 3 ^ 7 ^ 15 ^ 31 ^ 63);
  EACH(fetch(other), n ^ 1 ^ 3 ^ 7 ^ 15 ^ 31 ^ 63);
  OK(clSetKernelArg(kernel, 2, 1 << 20, NULL));
  GIVES(CL_OUT_OF_RESOURCES, LAUNCH(kernel, 1, NULL, SIZES(N), SIZES(64)));

  /* Errors are still reported by the call. */
  launch(queue, kernel = scale(data = counting(), 1), N, NULL);
  GIVES(CL_INVALID_VALUE, LAUNCH(kernel, 1, NULL, (size_t *)8, NULL));
  GIVES(CL_INVALID_WORK_GROUP_SIZE, LAUNCH(kernel, 1, NULL, SIZES(N), SIZES(0)));
  GIVES(CL_INVALID_EVENT_WAIT_LIST,
        clEnqueueNDRangeKernel(queue, kernel, 1, NULL, SIZES(N), NULL, 1, (cl_event *)&data, NULL));
  GIVES(CL_INVALID_VALUE, clEnqueueReadBuffer(queue, data, CL_TRUE, 0, 4, (void *)8, UNORDERED));
  cl_context foreign = MADE(clCreateContext, NULL, 1, &device, NULL, NULL);
  cl_mem theirs = MADE(clCreateBuffer, foreign, 0, sizeof numbers, NULL);
  OK(clSetKernelArg(kernel, 0, sizeof theirs, &theirs));
  GIVES(CL_INVALID_MEM_OBJECT, LAUNCH(kernel, 1, NULL, SIZES(N), NULL));
  GIVES(CL_INVALID_CONTEXT, clEnqueueReadBuffer(queue, theirs, CL_TRUE, 0, 4, got, UNORDERED));
  EACH(fetch(data), 2 * n);

  /* What a repeat uses outlives the program's references, and so does its queue. */
  cl_program program = built(SOURCE);
  kernel = on(program, "scale", data = counting());
  OK(clSetKernelArg(kernel, 1, 4, &(int){1}));
  OK(clReleaseEvent(launch(own, kernel, N, NULL)));
  hold_up(own);
  cl_mem brief = counting();
  OK(clSetKernelArg(kernel, 0, sizeof brief, &brief));
  OK(clEnqueueNDRangeKernel(own, kernel, 1, NULL, SIZES(N), NULL, UNORDERED));
  OK(clSetKernelArg(kernel, 0, sizeof data, &data));
  cl_event first = launch(own, kernel, N, NULL), second = launch(own, kernel, N, NULL);
  OK(clReleaseMemObject(brief) || clReleaseKernel(kernel) || clReleaseProgram(program));
  OK(clReleaseCommandQueue(own));
  cl_mem successor = counting();
  char seen[8] = "";
  OK(clSetEventCallback(second, CL_COMPLETE, append_status, seen));
  REQUIRE(STATUS(second) > 0 && STATUS(first) > 0);
  REQUIRE(INFO(cl_command_queue, clGetEventInfo, first, CL_EVENT_COMMAND_QUEUE) == own);
  GIVES(CL_COMMAND_NDRANGE_KERNEL, INFO(cl_uint, clGetEventInfo, first, CL_EVENT_COMMAND_TYPE));
  launch(queue, scale(data, 2), N, second);
  let_go();
  OK(clWaitForEvents(1, &second));
  REQUIRE(!strcmp(seen, "0 ") && STATUS(first) == CL_COMPLETE);
  EACH(fetch(data), 9 * n);
  EACH(fetch(successor), n);
  OK(clReleaseEvent(first) || clReleaseEvent(second));
  GIVES(CL_INVALID_EVENT, clWaitForEvents(1, &first));
}

static void repeats_in_other_grids(void) {
  cl_mem data = counting();
  cl_kernel kernel = on(common(), "shape", data);
  for (size_t rows = 2; rows <= 8; rows += 2) {
    OK(clEnqueueFillBuffer(queue, data, numbers, 4, 0, sizeof numbers, UNORDERED));
    OK(LAUNCH(kernel, 2, NULL, SIZES(2 * rows, rows), SIZES(4, 2)));
    EACH(fetch(data), n % 16 < 2 * rows && n / 16 < rows ? 2 + 10 * rows / 2 : 0);
  }
  GIVES(CL_INVALID_WORK_GROUP_SIZE, LAUNCH(kernel, 2, NULL, SIZES(4, 3), SIZES(4, 2)));
  GIVES(CL_INVALID_GLOBAL_WORK_SIZE,
        LAUNCH(kernel, 2, NULL, SIZES(4, 2 + (1ul << 32)), SIZES(4, 2)));
}

static void timed_repeats(void) {
  enum { COMMANDS = 400 }; /* more than a ring holds */
  cl_command_queue timed = new_queue(CL_QUEUE_PROFILING_ENABLE);
  cl_mem data = counting();
  cl_kernel kernel = scale(data, 1);
  cl_event events[COMMANDS];
  cl_ulong before, after;
  OK(clGetHostTimer(device, &before));
  hold_up(timed);
  for (int n = 0; n < COMMANDS; n++) {
    if (n == 50) {
      REQUIRE(STATUS(events[20]) > 0);
      let_go();
    }
    if (n % 200 == 199)
      OK(clEnqueueReadBuffer(timed, data, CL_TRUE, 0, sizeof got, got, 0, NULL, &events[n]));
    else
      events[n] = launch(timed, kernel, N, NULL);
  }
  OK(clGetHostTimer(device, &after));
  EACH(got, (COMMANDS - 1) * n);
  for (int n = 0; n < COMMANDS; n++) {
    cl_ulong queued = TIME(events[n], QUEUED), start = TIME(events[n], START);
    cl_ulong end = TIME(events[n], END),
             drift = 100000; /* between the GPU's clock and the host's */
    REQUIRE(before <= queued && queued <= TIME(events[n], SUBMIT) && queued <= start);
    REQUIRE(start <= end && end <= after + drift &&
            (!n || TIME(events[n - 1], END) <= start + drift));
    REQUIRE(n < 1 || n >= 50 || TIME(events[49], QUEUED) <= start + drift);
  }
}

/* No call need tell the service that launches have finished, and so let go of their buffers. */
static void memory_comes_back(void) {
  size_t size = INFO(cl_ulong, clGetDeviceInfo, device, CL_DEVICE_MAX_MEM_ALLOC_SIZE) / 4 * 3;
  for (int round = 0; round < 20; round++) {
    cl_mem most = MADE(clCreateBuffer, context, 0, size, NULL);
    OK(clReleaseEvent(launch(queue, scale(most, 1), 1, NULL)));
    if (round % 2) OK(clFinish(queue));
    OK(clReleaseMemObject(most) || clFinish(queue));
  }
}

static void repeated_trap(void) {
  cl_command_queue doomed = new_queue(0);
  cl_kernel kernel = MADE(clCreateKernel, common(), "insist");
  cl_event events[4];
  for (int n = 0; n < 4; n++) {
    OK(clSetKernelArg(kernel, 0, 4, &(int){n != 2}));
    events[n] = launch(doomed, kernel, 1, NULL);
  }
  *notice = 0;
  GIVES(CL_OUT_OF_RESOURCES,
        clEnqueueReadBuffer(doomed, counting(), CL_TRUE, 0, 4, got, UNORDERED));
  GIVES(CL_OUT_OF_RESOURCES, clFinish(doomed));
  REQUIRE(strstr(notice, "trap"));
  for (int n = 0; n < 4; n++) {
    GIVES(n < 2 ? 0 : CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST, clWaitForEvents(1, &events[n]));
    GIVES(n < 2 ? CL_COMPLETE : CL_OUT_OF_RESOURCES, STATUS(events[n]));
  }
}

/* Threads give shared queues random commands, and keep a model of their own buffers. */

static cl_command_queue shared_queues[4];
static _Atomic int callbacks_due;

static void count_down(cl_event event, cl_int status, void *data) { callbacks_due -= !status; }

static void *command_at_random(void *given) {
  enum { BUFFERS = 2, WORDS = 256 };
  unsigned seed = (size_t)given, model[BUFFERS][WORDS], seen[WORDS];
  cl_mem buffers[BUFFERS];
  cl_event latest[BUFFERS];
  for (int b = 0; b < BUFFERS; b++) {
    buffers[b] = MADE(clCreateBuffer, context, CL_MEM_COPY_HOST_PTR, sizeof seen, numbers);
    memcpy(model[b], numbers, sizeof seen);
    OK(clEnqueueMarkerWithWaitList(queue, 0, NULL, &latest[b]));
  }
  cl_kernel kernel = MADE(clCreateKernel, common(), "scale");
  cl_command_queue where = *shared_queues;
  for (int steps = atoi(getenv("STEPS") ?: "500"); steps--;) {
    if (rand_r(&seed) % 16 == 0) where = shared_queues[rand_r(&seed) % 4];
    int b = rand_r(&seed) % BUFFERS, choice = rand_r(&seed) % 32, factor = rand_r(&seed) | 1;
    cl_event waits[2] = {latest[b]}, *next = &latest[b];
    if (choice < 20) {
      size_t start = 64 * (choice % 2), items = 64 << choice / 2 % 2;
      if (!choice) waits[1] = MADE(clCreateUserEvent, context);
      OK(clSetKernelArg(kernel, 0, sizeof *buffers, &buffers[b]));
      OK(clSetKernelArg(kernel, 1, sizeof factor, &factor));
      OK(clEnqueueNDRangeKernel(where, kernel, 1, &start, &items, NULL, 1 + !choice, waits, next));
      if (!choice) OK(clSetUserEventStatus(waits[1], CL_COMPLETE) || clReleaseEvent(waits[1]));
      for (size_t n = start; n < start + items; n++) model[b][n] = model[b][n] * factor + n;
    } else if (choice < 24) {
      OK(clEnqueueReadBuffer(where, buffers[b], choice % 2, 0, sizeof seen, seen, 1, waits, next));
      if (choice % 2 == 0) OK(choice % 4 ? clFinish(where) : clWaitForEvents(1, next));
      REQUIRE(!memcmp(seen, model[b], sizeof seen));
    } else if (choice < 26) {
      OK(clEnqueueWriteBuffer(where, buffers[b], choice % 2, 4, 4, &numbers[choice], 1, waits,
                              next));
      model[b][1] = choice;
    } else if (choice == 26) {
      cl_mem fresh = MADE(clCreateBuffer, context, 0, sizeof seen, NULL);
      OK(clEnqueueCopyBuffer(where, buffers[b], fresh, 0, 0, sizeof seen, 1, waits, next));
      OK(clReleaseMemObject(buffers[b]));
      buffers[b] = fresh;
    } else {
      OK(clRetainEvent(*next));
      if (choice == 27) callbacks_due++;
      if (choice == 27) OK(clSetEventCallback(*next, CL_COMPLETE, count_down, NULL));
      while (choice == 28 && STATUS(*next) > CL_COMPLETE) continue;
      if (choice > 28) OK(clWaitForEvents(1, next));
    }
    OK(clReleaseEvent(*waits));
  }
  return NULL;
}

static void random_commands(void) {
  cl_command_queue_properties kinds[] = {0, 0, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE,
                                         CL_QUEUE_PROFILING_ENABLE};
  for (int n = 0; n < 4; n++) shared_queues[n] = new_queue(kinds[n]);
  pthread_t each[3];
  command_at_random(NULL);
  for (size_t n = 0; n < 3; n++) pthread_create(&each[n], NULL, command_at_random, (void *)n + 1);
  for (size_t n = 0; n < 3; n++) pthread_join(each[n], NULL);
  for (int n = 0; n < 4; n++) OK(clFinish(shared_queues[n]));
  while (callbacks_due) usleep(1000);
}

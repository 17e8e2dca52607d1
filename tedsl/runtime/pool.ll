; The thread pool. A parallel loop is cut into one share for each thread. A thread works through
; its own share first, so that it meets the same data call after call, and then helps with the
; others. The caller works too, and never waits for a worker that has not begun.

@tedsl_threads = global i64 1               ; what set_num_threads asked for
@busy = internal global i64 0, align 64     ; held by the one caller that is using the pool
@team = internal global i64 1               ; the threads that the pool was last started for
@workers = internal global [1024 x i64] zeroinitializer
@hired = internal global i64 0              ; how many of those handles are in use
@mutex = internal global [16 x i64] zeroinitializer, align 64
@wake = internal global [16 x i64] zeroinitializer

; The job. It changes only while it is closed and no worker is inside.
@epoch = internal global i64 0, align 64    ; counts jobs, and is what idle workers watch
@dismissed = internal global i64 0          ; tells the workers to exit
@open = internal global i64 0
@task = internal global ptr null
@closure = internal global ptr null
@mode = internal global i64 0               ; the caller's floating-point mode
@grain = internal global i64 0              ; the fewest iterations worth claiming
@failed = internal global i32 0
@inside = internal global i64 0, align 64
@sleepers = internal global i64 0
%Share = type { i64, i64, [14 x i64] }      ; next, end, and padding against false sharing
@shares = internal global [1024 x %Share] zeroinitializer, align 64

declare i32 @pthread_attr_init(ptr)
declare i32 @pthread_attr_setstacksize(ptr, i64)
declare i32 @pthread_attr_destroy(ptr)
declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_join(i64, ptr)
declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_init(ptr, ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_broadcast(ptr)
declare i32 @sched_yield()
declare void @tedsl_pause()
declare i64 @tedsl_float_mode()
declare void @tedsl_set_float_mode(i64)

; Run at first, and again in the child of a fork, which has none of the workers.
define void @tedsl_reset_pool() {
  store i64 0, ptr @busy
  store i64 1, ptr @team
  store i64 0, ptr @hired
  store i64 0, ptr @dismissed
  store i64 0, ptr @open
  store i64 0, ptr @inside
  store i64 0, ptr @sleepers
  call i32 @pthread_mutex_init(ptr @mutex, ptr null)
  call i32 @pthread_cond_init(ptr @wake, ptr null)
  ret void
}

; End the workers, unless a loop is running. True if none is left.
define i1 @tedsl_stop_pool() {
entry:
  %was_busy = atomicrmw xchg ptr @busy, i64 1 acquire
  %free = icmp eq i64 %was_busy, 0
  br i1 %free, label %stop, label %done
stop:
  call void @dismiss()
  store atomic i64 0, ptr @busy release, align 8
  br label %done
done:
  ret i1 %free
}

; Call task(closure, begin, end) on parts that cover start..stop; nonzero if any of them failed.
define i32 @tedsl_parallel(ptr %task, ptr %closure, i64 %start, i64 %stop) {
entry:
  %count = sub i64 %stop, %start
  %threads = load atomic i64, ptr @tedsl_threads monotonic, align 8
  %forwards = icmp slt i64 %start, %stop
  %several = icmp sgt i64 %count, 1
  %long = and i1 %forwards, %several
  %helped = icmp sgt i64 %threads, 1
  %worthwhile = and i1 %long, %helped
  br i1 %worthwhile, label %claim, label %alone
claim:
  %was_busy = atomicrmw xchg ptr @busy, i64 1 acquire
  %free = icmp eq i64 %was_busy, 0
  br i1 %free, label %prepare, label %alone
alone:
  %status = call i32 %task(ptr %closure, i64 %start, i64 %stop)
  ret i32 %status
prepare:
  call void @hire(i64 %threads)
  %each = udiv i64 %count, %threads
  %spare = urem i64 %count, %threads
  %small = lshr i64 %each, 5
  %grain = add i64 %small, 1
  %mode = call i64 @tedsl_float_mode()
  store i64 %mode, ptr @mode
  store ptr %task, ptr @task
  store ptr %closure, ptr @closure
  store i64 %grain, ptr @grain
  store i32 0, ptr @failed
  br label %deal
deal:
  %i = phi i64 [0, %prepare], [%i.next, %deal]
  %begin = phi i64 [%start, %prepare], [%end, %deal]
  %gets_spare = icmp ult i64 %i, %spare
  %extra = zext i1 %gets_spare to i64
  %length = add i64 %each, %extra
  %end = add i64 %begin, %length
  %next.at = getelementptr %Share, ptr @shares, i64 %i, i32 0
  %end.at = getelementptr %Share, ptr @shares, i64 %i, i32 1
  store i64 %begin, ptr %next.at
  store i64 %end, ptr %end.at
  %i.next = add i64 %i, 1
  %dealt = icmp eq i64 %i.next, %threads
  br i1 %dealt, label %run, label %deal
run:
  store atomic i64 1, ptr @open release, align 8
  call void @announce()
  call void @work(i64 0)
  store atomic i64 0, ptr @open seq_cst, align 8
  br label %join
join:
  %spins = phi i64 [0, %run], [%spins.next, %wait]
  %working = load atomic i64, ptr @inside seq_cst, align 8
  %joined = icmp eq i64 %working, 0
  br i1 %joined, label %done, label %wait
wait:
  %spins.next = call i64 @relax(i64 %spins)
  br label %join
done:
  %failed = load i32, ptr @failed
  store atomic i64 0, ptr @busy release, align 8
  ret i32 %failed
}

define internal void @announce() {
entry:
  atomicrmw add ptr @epoch, i64 1 seq_cst
  %sleepers = load atomic i64, ptr @sleepers seq_cst, align 8
  %none = icmp eq i64 %sleepers, 0
  br i1 %none, label %done, label %rouse
rouse:
  call i32 @pthread_mutex_lock(ptr @mutex)
  call i32 @pthread_mutex_unlock(ptr @mutex)
  call i32 @pthread_cond_broadcast(ptr @wake)
  br label %done
done:
  ret void
}

; Tell the workers to exit, and wait until they have.
define internal void @dismiss() {
entry:
  store atomic i64 1, ptr @dismissed seq_cst, align 8
  call void @announce()
  %hired = load i64, ptr @hired
  br label %next
next:
  %i = phi i64 [0, %entry], [%i.next, %join]
  %all_gone = icmp eq i64 %i, %hired
  br i1 %all_gone, label %done, label %join
join:
  %handle.at = getelementptr i64, ptr @workers, i64 %i
  %handle = load i64, ptr %handle.at
  call i32 @pthread_join(i64 %handle, ptr null)
  %i.next = add i64 %i, 1
  br label %next
done:
  store i64 0, ptr @hired
  store i64 1, ptr @team
  store atomic i64 0, ptr @dismissed seq_cst, align 8
  ret void
}

; Replace the workers if their number is to change. If the system refuses some, the others take
; over their shares.
define internal void @hire(i64 %threads) {
entry:
  %attributes = alloca [16 x i64]
  %team = load i64, ptr @team
  %same = icmp eq i64 %team, %threads
  br i1 %same, label %done, label %replace
replace:
  call void @dismiss()
  store i64 %threads, ptr @team
  call i32 @pthread_attr_init(ptr %attributes)
  call i32 @pthread_attr_setstacksize(ptr %attributes, i64 8388608)
  br label %spawn
spawn:
  %id = phi i64 [1, %replace], [%id.next, %spawned]
  %argument = inttoptr i64 %id to ptr
  %place = sub i64 %id, 1
  %handle = getelementptr i64, ptr @workers, i64 %place
  %error = call i32 @pthread_create(ptr %handle, ptr %attributes, ptr @worker, ptr %argument)
  %started = icmp eq i32 %error, 0
  br i1 %started, label %spawned, label %hired
spawned:
  store i64 %id, ptr @hired
  %id.next = add i64 %id, 1
  %enough = icmp eq i64 %id.next, %threads
  br i1 %enough, label %hired, label %spawn
hired:
  call i32 @pthread_attr_destroy(ptr %attributes)
  br label %done
done:
  ret void
}

define internal ptr @worker(ptr %argument) {
entry:
  %id = ptrtoint ptr %argument to i64
  br label %look
look:
  %epoch = load atomic i64, ptr @epoch seq_cst, align 8
  atomicrmw add ptr @inside, i64 1 seq_cst
  %open = load atomic i64, ptr @open seq_cst, align 8
  %dismissed = load atomic i64, ptr @dismissed seq_cst, align 8
  %employed = icmp eq i64 %dismissed, 0
  %is_open = icmp ne i64 %open, 0
  br i1 %is_open, label %help, label %leave
help:
  %mode = load i64, ptr @mode
  call void @tedsl_set_float_mode(i64 %mode)
  call void @work(i64 %id)
  br label %leave
leave:
  atomicrmw sub ptr @inside, i64 1 seq_cst
  br i1 %employed, label %idle, label %exit
idle:
  call void @await(i64 %epoch)
  br label %look
exit:
  ret ptr null
}

; Return once the epoch is no longer `seen`: spin for a fraction of a millisecond, and then sleep.
define internal void @await(i64 %seen) {
entry:
  br label %spin
spin:
  %spins = phi i64 [0, %entry], [%spins.next, %pause]
  %epoch = load atomic i64, ptr @epoch monotonic, align 8
  %quiet = icmp eq i64 %epoch, %seen
  br i1 %quiet, label %pause, label %done
pause:
  %spins.next = call i64 @relax(i64 %spins)
  %patient = icmp ult i64 %spins.next, 16384
  br i1 %patient, label %spin, label %retire
retire:
  call i32 @pthread_mutex_lock(ptr @mutex)
  atomicrmw add ptr @sleepers, i64 1 seq_cst
  br label %test
test:
  %latest = load atomic i64, ptr @epoch seq_cst, align 8
  %still = icmp eq i64 %latest, %seen
  br i1 %still, label %sleep, label %rise
sleep:
  call i32 @pthread_cond_wait(ptr @wake, ptr @mutex)
  br label %test
rise:
  atomicrmw sub ptr @sleepers, i64 1 seq_cst
  call i32 @pthread_mutex_unlock(ptr @mutex)
  br label %done
done:
  ret void
}

; One turn of a spinning wait. Now and then it yields, in case threads outnumber CPUs.
define internal i64 @relax(i64 %spins) {
entry:
  %next = add i64 %spins, 1
  %phase = and i64 %next, 511
  %due = icmp eq i64 %phase, 0
  br i1 %due, label %yield, label %pause
yield:
  call i32 @sched_yield()
  ret i64 %next
pause:
  call void @tedsl_pause()
  ret i64 %next
}

; Claim and run parts of the job until none is left. Parts shrink as a share runs out, so that
; there are few of them and yet the threads finish together.
define internal void @work(i64 %id) {
entry:
  %team = load i64, ptr @team
  %task = load ptr, ptr @task
  %closure = load ptr, ptr @closure
  %grain = load i64, ptr @grain
  br label %visit
visit:
  %owner = phi i64 [%id, %entry], [%neighbour, %onward]
  %next.at = getelementptr %Share, ptr @shares, i64 %owner, i32 0
  %end.at = getelementptr %Share, ptr @shares, i64 %owner, i32 1
  %end = load i64, ptr %end.at
  br label %look
look:
  %begin = load atomic i64, ptr %next.at monotonic, align 8
  %failed = load atomic i32, ptr @failed monotonic, align 4
  %left = sub i64 %end, %begin
  %some = icmp sgt i64 %left, 0
  %healthy = icmp eq i32 %failed, 0
  %go = and i1 %some, %healthy
  br i1 %go, label %claim, label %onward
claim:
  %quarter = lshr i64 %left, 2
  %wanted = call i64 @llvm.smax.i64(i64 %quarter, i64 %grain)
  %length = call i64 @llvm.smin.i64(i64 %wanted, i64 %left)
  %stop = add i64 %begin, %length
  %swap = cmpxchg ptr %next.at, i64 %begin, i64 %stop monotonic monotonic
  %won = extractvalue { i64, i1 } %swap, 1
  br i1 %won, label %run, label %look
run:
  %status = call i32 %task(ptr %closure, i64 %begin, i64 %stop)
  %fine = icmp eq i32 %status, 0
  br i1 %fine, label %look, label %fail
fail:
  store atomic i32 1, ptr @failed monotonic, align 4
  ret void
onward:
  %after = add i64 %owner, 1
  %wraps = icmp eq i64 %after, %team
  %neighbour = select i1 %wraps, i64 0, i64 %after
  %round = icmp eq i64 %neighbour, %id
  br i1 %round, label %done, label %visit
done:
  ret void
}

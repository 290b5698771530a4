; A persistent thread pool. The caller works too; idle workers spin briefly and then sleep on a condition variable.
;
; A launch is four words: a kernel, its arguments, its number of tasks, and into how many chunks to divide them.
; A thread claims a chunk by lowering `unclaimed`, and only then reads `launch`. That cannot change before the
; claimed chunk is counted in `finished`, so a worker that wakes late never sees half of a launch.
;
; The claim does not say which chunk. The chunks are cut into one stretch for each thread, which takes its own in order
; and then helps with the others. So it finds what it prefetched, and in the next run what it left in its cache.

%Pool = type {
  i64, [15 x i64],   ; 0 unclaimed, on a cache line of its own
  i64, [15 x i64],   ; 2 finished
  ptr,               ; 4 launch
  i64,               ; 5 sleepers
  [16 x i64],        ; 6 mutex
  [16 x i64],        ; 7 condition
  i64,               ; 8 stretches
  i64,               ; 9 workers that have started
  [64 x [8 x i64]]   ; 10 for each stretch, on a cache line of its own, how many of its chunks are taken
}

declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_init(ptr, ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_broadcast(ptr)
declare i32 @sched_yield()
declare ptr @memset(ptr, i32, i64)

define private void @run_chunk(ptr %launch, i64 %chunk) {
  %fields = load { ptr, ptr, i64, i64 }, ptr %launch
  %kernel = extractvalue { ptr, ptr, i64, i64 } %fields, 0
  %arguments = extractvalue { ptr, ptr, i64, i64 } %fields, 1
  %tasks = extractvalue { ptr, ptr, i64, i64 } %fields, 2
  %chunks = extractvalue { ptr, ptr, i64, i64 } %fields, 3
  %low = mul i64 %chunk, %tasks
  %high = add i64 %low, %tasks
  %begin = udiv i64 %low, %chunks
  %end = udiv i64 %high, %chunks
  call void %kernel(ptr %arguments, i64 %begin, i64 %end)
  ret void
}

; The next chunk of the first stretch, from `home` on, that has any left. The caller's claim means that one has.
define private i64 @take(ptr %pool, i64 %home, i64 %chunks) {
entry:
  %field = getelementptr %Pool, ptr %pool, i32 0, i32 8
  %stretches = load i64, ptr %field
  br label %try
try:
  %turn = phi i64 [ %home, %entry ], [ %next, %try ]
  %next = add i64 %turn, 1
  %stretch = urem i64 %turn, %stretches
  %low = mul i64 %stretch, %chunks
  %high = add i64 %low, %chunks
  %first = udiv i64 %low, %stretches
  %end = udiv i64 %high, %stretches
  %counter = getelementptr %Pool, ptr %pool, i32 0, i32 10, i64 %stretch
  %taken = atomicrmw add ptr %counter, i64 1 monotonic
  %chunk = add i64 %first, %taken
  %exists = icmp ult i64 %chunk, %end
  br i1 %exists, label %found, label %try
found:
  ret i64 %chunk
}

; Runs chunks until none is unclaimed, and says whether it ran any.
define private i1 @help(ptr %pool, i64 %home) {
entry:
  %finished = getelementptr %Pool, ptr %pool, i32 0, i32 2
  %current = getelementptr %Pool, ptr %pool, i32 0, i32 4
  br label %look
look:
  %helped = phi i1 [ false, %entry ], [ true, %claim ], [ true, %work ]
  %left = load atomic i64, ptr %pool acquire, align 8
  %any = icmp sgt i64 %left, 0
  br i1 %any, label %claim, label %done
claim:
  %fewer = sub i64 %left, 1
  %attempt = cmpxchg ptr %pool, i64 %left, i64 %fewer acq_rel acquire
  %won = extractvalue { i64, i1 } %attempt, 1
  br i1 %won, label %work, label %look
work:
  %launch = load ptr, ptr %current
  %count = getelementptr i64, ptr %launch, i64 3
  %chunks = load i64, ptr %count
  %chunk = call i64 @take(ptr %pool, i64 %home, i64 %chunks)
  call void @run_chunk(ptr %launch, i64 %chunk)
  atomicrmw add ptr %finished, i64 1 release
  br label %look
done:
  ret i1 %helped
}

define private ptr @worker(ptr %pool) {
entry:
  %sleepers = getelementptr %Pool, ptr %pool, i32 0, i32 5
  %mutex = getelementptr %Pool, ptr %pool, i32 0, i32 6
  %condition = getelementptr %Pool, ptr %pool, i32 0, i32 7
  %started = getelementptr %Pool, ptr %pool, i32 0, i32 9
  %earlier = atomicrmw add ptr %started, i64 1 monotonic
  %home = add i64 %earlier, 1
  br label %spin
spin:
  %idle = phi i64 [ 0, %entry ], [ %longer, %spin ], [ 0, %wake ]
  %helped = call i1 @help(ptr %pool, i64 %home)
  %next = add i64 %idle, 1
  %longer = select i1 %helped, i64 0, i64 %next
  %patient = icmp ult i64 %longer, 200000
  br i1 %patient, label %spin, label %doze
doze:
  call i32 @pthread_mutex_lock(ptr %mutex)
  atomicrmw add ptr %sleepers, i64 1 seq_cst
  br label %check
check:
  %left = load atomic i64, ptr %pool seq_cst, align 8
  %any = icmp sgt i64 %left, 0
  br i1 %any, label %wake, label %sleep
sleep:
  call i32 @pthread_cond_wait(ptr %condition, ptr %mutex)
  br label %check
wake:
  atomicrmw sub ptr %sleepers, i64 1 seq_cst
  call i32 @pthread_mutex_unlock(ptr %mutex)
  br label %spin
}

define private void @share(ptr %pool, ptr %launch, i64 %chunks) {
entry:
  %finished = getelementptr %Pool, ptr %pool, i32 0, i32 2
  %current = getelementptr %Pool, ptr %pool, i32 0, i32 4
  %sleepers = getelementptr %Pool, ptr %pool, i32 0, i32 5
  %mutex = getelementptr %Pool, ptr %pool, i32 0, i32 6
  %condition = getelementptr %Pool, ptr %pool, i32 0, i32 7
  %field = getelementptr %Pool, ptr %pool, i32 0, i32 8
  %stretches = load i64, ptr %field
  %counters = getelementptr %Pool, ptr %pool, i32 0, i32 10
  %bytes = mul i64 %stretches, 64
  call ptr @memset(ptr %counters, i32 0, i64 %bytes)
  store ptr %launch, ptr %current
  store atomic i64 0, ptr %finished monotonic, align 8
  store atomic i64 %chunks, ptr %pool seq_cst, align 8
  %asleep = load atomic i64, ptr %sleepers seq_cst, align 8
  %anyone = icmp ne i64 %asleep, 0
  br i1 %anyone, label %rouse, label %join
rouse:
  call i32 @pthread_mutex_lock(ptr %mutex)
  call i32 @pthread_cond_broadcast(ptr %condition)
  call i32 @pthread_mutex_unlock(ptr %mutex)
  br label %join
join:
  call i1 @help(ptr %pool, i64 0)
  br label %wait
wait:
  %turns = phi i64 [ 0, %join ], [ %more, %busy ], [ %turns, %give_way ]
  %count = load atomic i64, ptr %finished acquire, align 8
  %all = icmp eq i64 %count, %chunks
  br i1 %all, label %done, label %busy
busy:
  %more = add i64 %turns, 1
  %patient = icmp ult i64 %more, 20000
  br i1 %patient, label %wait, label %give_way
give_way:
  call i32 @sched_yield()
  br label %wait
done:
  ret void
}

define void @pool_initialize(ptr %pool, i64 %stretches) {
  %field = getelementptr %Pool, ptr %pool, i32 0, i32 8
  store i64 %stretches, ptr %field
  %mutex = getelementptr %Pool, ptr %pool, i32 0, i32 6
  %condition = getelementptr %Pool, ptr %pool, i32 0, i32 7
  call i32 @pthread_mutex_init(ptr %mutex, ptr null)
  call i32 @pthread_cond_init(ptr %condition, ptr null)
  ret void
}

define void @pool_add_worker(ptr %pool) {
  %thread = alloca i64
  call i32 @pthread_create(ptr %thread, ptr null, ptr @worker, ptr %pool)
  ret void
}

; Runs `count` launches, one after another.
define void @pool_run(ptr %pool, ptr %launches, i64 %count) {
entry:
  br label %next
next:
  %index = phi i64 [ 0, %entry ], [ %following, %alone ], [ %following, %together ]
  %more = icmp slt i64 %index, %count
  br i1 %more, label %choose, label %done
choose:
  %following = add i64 %index, 1
  %launch = getelementptr [4 x i64], ptr %launches, i64 %index
  %field = getelementptr i64, ptr %launch, i64 3
  %chunks = load i64, ptr %field
  %single = icmp eq i64 %chunks, 1
  br i1 %single, label %alone, label %together
alone:
  call void @run_chunk(ptr %launch, i64 0)
  br label %next
together:
  call void @share(ptr %pool, ptr %launch, i64 %chunks)
  br label %next
done:
  ret void
}

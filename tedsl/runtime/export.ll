; What Python does for the pool and the allocator, an exported kernel does for itself.

@tedsl_threads = external global i64
@tedsl_once = external global [2 x i64]
@tedsl_online_cpus = external constant i32

declare void @tedsl_reset_pool()
declare i1 @tedsl_stop_pool()
declare void @tedsl_start_services()
declare void @tedsl_stop_services()
declare i32 @pthread_once(ptr, ptr)
declare i32 @pthread_atfork(ptr, ptr, ptr)
declare i32 @atexit(ptr)
declare i64 @sysconf(i32)

define void @tedsl_export_start() {
  call i32 @pthread_once(ptr @tedsl_once, ptr @start)
  ret void
}

define void @tedsl_export_threads(i32 %count) {
  call void @tedsl_export_start()
  %wide = sext i32 %count to i64
  call void @set_threads(i64 %wide)
  ret void
}

define internal void @start() {
  call void @tedsl_start_services()
  call void @tedsl_reset_pool()
  call i32 @pthread_atfork(ptr null, ptr null, ptr @tedsl_reset_pool)
  call i32 @atexit(ptr @stop)
  %name = load i32, ptr @tedsl_online_cpus
  %cpus = call i64 @sysconf(i32 %name)
  call void @set_threads(i64 %cpus)
  ret void
}

; In a shared library, `dlclose` runs this too. Afterwards no thread may come back to this code,
; neither a worker nor one that exits with scratch memory to free.
define internal void @stop() {
entry:
  %idle = call i1 @tedsl_stop_pool()
  br i1 %idle, label %stop, label %done
stop:
  call void @tedsl_stop_services()
  br label %done
done:
  ret void
}

define internal void @set_threads(i64 %count) {
  %some = call i64 @llvm.smax.i64(i64 %count, i64 1)
  %allowed = call i64 @llvm.smin.i64(i64 %some, i64 1024)   ; the shares in pool.ll
  store atomic i64 %allowed, ptr @tedsl_threads monotonic, align 8
  ret void
}

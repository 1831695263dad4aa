"""Each topic's packets, after each client's opening."""

import sys
from pathlib import Path

OPENINGS = {
    "gdb": "qSupported:multiprocess+;swbreak+;hwbreak+;qRelocInsn+;fork-events+;no-resumed+;error-message+;"
    "xmlRegisters=i386\n!\n",
    "lldb": "QStartNoAckMode\nqSupported:xmlRegisters=i386,arc;multiprocess+\nQThreadSuffixSupported\n"
    "QListThreadsInStopReply\nQEnableErrorStrings\nQEnableCompression:type:zlib-deflate;\n",
}
FILE = b"/file".hex()


def monitor(*commands):
    return "\n".join("qRcmd," + command.encode().hex() for command in commands)


TOPICS = {
    "describe": "?\nqHostInfo\nqProcessInfo\nqAttached\nqGDBServerVersion\nqEcho:1\nqC\nqWatchpointSupportInfo:",
    "transfer": "\n".join(
        f"qXfer:{name}:0,40\nqXfer:{name}:40,fff"
        for name in ("features:read:target.xml", "threads:read:", "auxv:read:", "libraries-svr4:read:")
    )
    + "\nqXfer:exec-file:read::0,ff\nqXfer:siginfo:read::0,80\nqXfer:siginfo:write::4:ab\nqXfer:osdata:read::0,ff",
    "memory": "M10000,3:453031\nX10003,2:}]a\nm10000,8\nx10000,3\nx0,0\nqCRC:10000,100\n"
    "qSearch:memory:10000;100;E0\nqMemoryRegionInfo:10000\n_m10000",
    "registers": "g\nG00\np10\nP0=0100000000000000\nQSaveRegisterState\nQRestoreRegisterState:1\np1a;thread:0;",
    "trace": "QTinit\nQTDV:2:5:0:76\nQTDP:1:1000:E:2:3:F5:X3,220127-\nQTDP:-1:1000:R01M-1,1000,8X7,2c00022d000227-\n"
    "QTDP:-1:1000:SM7,0,10\nQTDPsrc:1:1000:at:0:1:61\nQTBuffer:size:400\nQTBuffer:circular:1\nQTNotes:user:61;\n"
    "QTStart\nqTStatus\nQTDisable:1:1000\nQTStop\nQTFrame:pc:1000\nqTV:2\nqTBuffer:0,100\nqTfP\nqTsP\nqTfV\nqTP:1:1000",
    "threads": "qfThreadInfo\nqsThreadInfo\njThreadsInfo\nHg0\nHc-1\nT0\nqThreadStopInfo0\nqThreadExtraInfo,0\n"
    "qGetTLSAddr:0,0,0",
    "run": "M10000,5:48ffc0ebfb\nZ0,10000,1;X3,220027;cmds:0,X1,27\nZ1,10003,1\nZ2,10100,4\nc10000\ns\n"
    "vCont;r10000,10003:0;c\nvCont?\nz0,10000,1\nz2,10100,4\nQPassSignals:e;14\nQProgramSignals:2\nC14\nS14\n"
    "QCatchSyscalls:1;0\n \x03",
    "non_stop": "QNonStop:1\nQThreadEvents:1\n?\nvStopped\nvCont;c\nvCont;t\nvStopped\nvCtrlC",
    "files": f"vFile:setfs:0\nvFile:open:{FILE},202,1b6\nvFile:pwrite:1,0,abc\nvFile:pread:1,100000,0\n"
    "vFile:fstat:1\nvFile:close:1\n"
    + "\n".join(f"vFile:{name}:{FILE}" for name in ("stat", "size", "mode", "exists", "readlink", "unlink"))
    + f"\nqPlatform_chmod:1ff,{FILE}",
    "launch": f"QEnvironment:A=b\nQEnvironmentHexEncoded:413d\nQEnvironmentUnset:41\nQSetWorkingDir:{FILE}\n"
    f"QSetSTDOUT:{FILE}\nQSetDisableASLR:1\nvRun;{FILE};61\nA2,0,61\nqLaunchSuccess\nvAttach;1\nvAttachWait;61\nI61",
    "processes": "qfProcessInfo:name:61;name_match:contains;uid:0;\nqsProcessInfo\nqProcessInfoPID:1\nqUserName:0",
    "monitor": monitor("help", "bt all", "condition 0x10000+3 $hits > 1", "condition", "condition clear", "error"),
    "detach": "D",
    "kill": "vKill;0\nk",
    "framing": " +-$g#00$g#67-",
}

for client, opening in OPENINGS.items():
    for topic, packets in TOPICS.items():
        (Path(sys.argv[1]) / f"{client}_{topic}").write_text(opening + packets + "\n")

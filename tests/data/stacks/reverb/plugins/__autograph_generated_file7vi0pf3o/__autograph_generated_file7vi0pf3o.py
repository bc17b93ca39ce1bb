# coding=utf-8
def outer_factory():

    def inner_factory(ag__):

        def tf__call(self, x):
            with ag__.FunctionScope('call', 'fscope', ag__.STD) as fscope:
                do_return = False
                retval_ = ag__.UndefinedReturnValue()
                try:
                    do_return = True
                    retval_ = ag__.converted_call(ag__.ld(self).dense, (ag__.converted_call(ag__.ld(self).norm, (ag__.ld(x),), None, fscope),), None, fscope)
                except:
                    do_return = False
                    raise
                return fscope.ret(retval_, do_return)
        return tf__call
    return inner_factory